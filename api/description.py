"""Builds the OpenAPI description, with the schemas of our msgspec types."""

from typing import Any

import msgspec
from fastapi import FastAPI

from .http import DOCUMENTED


def openapi(app: FastAPI) -> dict[str, Any]:
    # All at once, so that two types of one name get different entries.
    schemas, named = msgspec.json.schema_components(DOCUMENTED, ref_template="#/components/schemas/{name}")

    def filled(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        return (
            schemas[part["x-type"]]
            if "x-type" in part
            else {key: filled(value) for key, value in part.items()}
        )

    document = filled(app.openapi())
    components = document.setdefault("components", {})
    components["schemas"] = components.get("schemas", {}) | named
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return document | {"security": [{"token": []}]}
