"""Request bodies, within limits."""

import gzip
import io
import json
import math
import zlib
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

import zstandard
from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute

Handler: TypeAlias = Callable[[Request], Coroutine[Any, Any, Response]]

MAX_NESTING = 32
_ZSTD_WINDOW = 8 * 2**20


def too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The body is over the limit of {limit:,} bytes. Send less at once.")


def decompress(body: bytes, encoding: str, limit: int) -> bytes:
    """Stops at the limit, however much more the body would give."""
    if encoding not in ("gzip", "zstd"):
        raise HTTPException(415, "Content-Encoding must be gzip or zstd, or be left out.")
    source = io.BytesIO(body)
    try:
        if encoding == "gzip":
            plain = gzip.GzipFile(fileobj=source).read(limit + 1)
        else:
            reader = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW)
            plain = reader.stream_reader(source, read_across_frames=True).read(limit + 1)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise HTTPException(400, f"The body is not valid {encoding}.") from None
    if len(plain) > limit:
        raise too_large(limit)
    return plain


def parse_json(body: bytes) -> Any:
    too_deep = HTTPException(400, f"The JSON is nested more than {MAX_NESTING} levels deep.")
    try:
        value = json.loads(body, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise HTTPException(400, f"The body is not JSON: {error.msg} ({place}).") from None
    except UnicodeError:
        raise HTTPException(400, "The body is not UTF-8.") from None
    except ValueError:
        raise HTTPException(400, "The body holds NaN, or a number that is too large.") from None
    level = [value] if body.count(b"[") + body.count(b"{") > MAX_NESTING else []
    for _ in range(MAX_NESTING):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
        if not level:
            return value
    raise too_deep


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError
    return number


class _JsonRequest(Request):
    async def json(self) -> Any:
        return parse_json(await self.body())


class JsonRoute(APIRoute):
    """A web page can post a form anywhere unasked, but not JSON, so the content type is required."""

    def inner_handler(self) -> Handler:
        return super().get_route_handler()

    def get_route_handler(self) -> Handler:
        handler = self.inner_handler()

        async def handle(request: Request) -> Response:
            kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
            if self.body_field and kind != "application/json":
                raise HTTPException(
                    415, "Send the body as JSON, with the header Content-Type: application/json"
                )
            return await handler(_JsonRequest(request.scope, request.receive))

        return handle
