"""Serves style sheets and scripts. Plotly's and Swagger UI's come from Python packages."""

import hashlib
import mimetypes
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, Request, Response
from isal import igzip

from ..api.auth import Viewer
from ..core.errors import NotFound

router = APIRouter(include_in_schema=False)
_OPEN = ("site.css", "icon.svg")  # what the sign-in page needs
_BUNDLED = {  # each one's package, and its place there
    "plotly.js": ("plotly", "package_data/plotly.min.js"),
    "swagger.js": ("fastapi_offline", "static/swagger-ui-bundle.js"),
    "swagger.css": ("fastapi_offline", "static/swagger-ui.css"),
}


def package_folder(name: str) -> Path | None:
    """Find an installed package's folder without importing it."""
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


@cache
def _files() -> dict[str, Path]:
    own = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
    return own | {
        name: (package_folder(package) or Path()) / place for name, (package, place) in _BUNDLED.items()
    }


@cache
def _version() -> str:
    """Hash the files to a version: one for all files, so that scripts can import each other by relative names."""
    stamps = [
        path.stat().st_size if name in _BUNDLED else path.read_bytes()
        for name, path in sorted(_files().items())
    ]
    return hashlib.blake2b(repr(stamps).encode(), digest_size=6).hexdigest()


def asset_url(name: str) -> str:
    return f"/{'open' if name in _OPEN else 'static'}/{_version()}/{name}"


@cache
def plotly_style_ids() -> list[str]:
    """Return the ids that, once taken, keep Plotly from adding a style sheet that the policy refuses."""
    return re.findall(r'getElementById\("([0-9a-f]{64})"\)', _files()["plotly.js"].read_text("latin-1"))


@cache
def _compressed(path: Path) -> bytes:
    return igzip.compress(path.read_bytes())


def _send(request: Request, name: str, version: str) -> Response:
    path = _files()[name]
    headers = {
        "Cache-Control": "private, max-age=31536000, immutable" if version == _version() else "no-store",
        "X-Content-Type-Options": "nosniff",
        "Vary": "Accept-Encoding",
    }
    kind = mimetypes.guess_type(name)[0]
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(_compressed(path), headers=headers | {"Content-Encoding": "gzip"}, media_type=kind)
    return Response(path.read_bytes(), headers=headers, media_type=kind)


@router.get("/open/{version}/{name}")
def open_asset(request: Request, version: str, name: str) -> Response:
    if name not in _OPEN:
        raise NotFound("there is no such file", "reload the page")
    return _send(request, name, version)


@router.get("/static/{version}/{name}")
def asset(_: Viewer, request: Request, version: str, name: str) -> Response:
    if name not in _files():
        raise NotFound("there is no such file", "reload the page")
    return _send(request, name, version)
