"""Shows the API's OpenAPI description in Swagger UI."""

from fastapi import Request, Response

from ..api.auth import Viewer
from .frame import page_router, render

router = page_router()


@router.get("/docs")
def reference(caller: Viewer, request: Request) -> Response:
    return render(request, "reference", caller)
