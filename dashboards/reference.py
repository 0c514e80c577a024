"""Draws the API reference from the OpenAPI description."""

from collections import defaultdict
from typing import Any

from fastapi import Request, Response

from ..api.auth import Viewer
from ..api.description import openapi
from .frame import page_router, render

router = page_router()
_FIRST = ("workflows", "fleet", "traces", "caches", "administration")


@router.get("/docs")
def reference(caller: Viewer, request: Request) -> Response:
    document = openapi(request.app)
    sections: dict[str, list[dict[str, Any]]] = defaultdict(list, {tag: [] for tag in _FIRST})
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            sections[operation.get("tags", ["other"])[0]].append(
                operation | {"method": method.upper(), "path": path}
            )
    return render(request, "reference", caller, sections=sections, schemas=document["components"]["schemas"])
