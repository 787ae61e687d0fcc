"""The console: static files that hold no data, and call the API with the key that a person gives them."""

from collections.abc import Awaitable, Callable
from importlib import resources

from fastapi import APIRouter, Response

_STATIC = resources.files("triage_router") / "console"
_FOLDERS = (("", _STATIC), ("", _STATIC / "assets"), *((f"{it}/", _STATIC / it) for it in ("desk", "pages")))
_MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # Trusted Types with no policy make the browser refuse any string as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Referrer-Policy": "no-referrer",
}

PATHS = {
    "/" if file.name == "index.html" else f"/console/{prefix}{file.name}": file
    for prefix, folder in _FOLDERS
    for file in folder.iterdir()
    if file.name.rpartition(".")[2] in _MEDIA
}

routes = APIRouter(include_in_schema=False)


def _serving(path: str) -> Callable[[], Awaitable[Response]]:
    async def serve() -> Response:
        file = PATHS[path]
        return Response(file.read_bytes(), media_type=_MEDIA[file.name.rpartition(".")[2]], headers=_HEADERS)

    return serve


for _path in PATHS:
    routes.get(_path)(_serving(_path))
