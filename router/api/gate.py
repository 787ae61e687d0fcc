"""What every request passes before its route: access, a limit on the load, and a bounded body."""

import asyncio
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass

from fastapi import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from triage_router.api.access import Access
from triage_router.api.base.body import decompress, too_large
from triage_router.api.base.metrics import Metrics
from triage_router.api.base.replies import refuse
from triage_router.service.base.logs import fields
from triage_router.service.base.settings import ApiSettings

HEALTH = ("/healthz", "/readyz")
_ALWAYS_ANSWERED = (*HEALTH, "/metrics")
_BODY_SECONDS = 30
_FULL_BODIES = 32
"""All requests in flight together may hold as many bytes as this many of the largest."""
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
]
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Exchange:
    status: int = 0
    held: int = 0


class Gate:
    def __init__(
        self, app: ASGIApp, access: Access, keyless: set[str], settings: ApiSettings, metrics: Metrics
    ) -> None:
        self._app = app
        self._access = access
        self._keyless = keyless
        self._settings = settings
        self._metrics = metrics
        self._requests = self._probes = self._bytes = 0
        metrics.in_flight.set_function(lambda: self._requests)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, exchange = time.perf_counter(), _Exchange()

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start":
                exchange.status = message["status"]
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        probe = scope["path"] in _ALWAYS_ANSWERED
        self._requests += 1
        self._probes += probe
        try:
            await self._app(scope, await self._admit(scope, receive, exchange), reply)
        except HTTPException as error:
            await refuse(error.status_code, error.detail, error.headers)(scope, receive, reply)
        except Exception:
            if exchange.status:
                raise
            _log.exception("A request failed.")
            await refuse(500, "The service failed on this request. Its log says where.")(
                scope, receive, reply
            )
        finally:
            self._requests -= 1
            self._probes -= probe
            self._bytes -= exchange.held
            # Metrics are labelled with the route's pattern, because the path can hold a message's id.
            routed = "route" in scope and exchange.status != 405
            route = f"{scope['method']} {scope['route'].path_format}" if routed else "unrouted"
            took = time.perf_counter() - started
            self._metrics.observe(route, exchange.status, took)
            _log.debug(
                "Answered.", extra=fields(route=route, status=exchange.status, ms=round(took * 1000, 1))
            )
        return None

    async def _admit(self, scope: Scope, receive: Receive, exchange: _Exchange) -> Receive:
        """Returns the route's `receive`, which gives the whole body, decompressed."""
        headers = dict(scope["headers"])
        request, needs_key = f"{scope['method']} {scope['path']}", scope["path"] not in self._keyless
        scope["caller"] = self._access.admit(request, headers, needs_key=needs_key)
        # Metrics scrapes and health checks do not count towards the limit on requests.
        callers = self._requests - self._probes
        if callers > self._settings.max_requests and scope["path"] not in _ALWAYS_ANSWERED:
            raise HTTPException(429, "Too many requests are in flight.")
        if scope["method"] not in ("POST", "PUT", "PATCH") or scope["path"] in HEALTH:
            return receive
        unread = [await self._read(headers, receive, exchange)]

        async def replay() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        return replay

    async def _read(self, headers: Mapping[bytes, bytes], receive: Receive, exchange: _Exchange) -> bytes:
        limit, chunks, more = self._settings.max_body_bytes, [], True
        if int(headers.get(b"content-length", 0)) > limit:
            raise too_large(limit)
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while more:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise HTTPException(400, "The connection closed before the body ended.")
                    chunks.append(message.get("body", b""))
                    more = message.get("more_body", False)
                    self._hold(exchange, len(chunks[-1]))
                    if exchange.held > limit:
                        raise too_large(limit)
        except TimeoutError:
            raise HTTPException(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None
        body = b"".join(chunks)
        encoding = headers.get(b"content-encoding", b"").decode("latin-1").strip().lower()
        if encoding not in ("", "identity"):
            body = decompress(body, encoding, limit)
            self._hold(exchange, len(body) - exchange.held)
        return body

    def _hold(self, exchange: _Exchange, size: int) -> None:
        exchange.held += size
        self._bytes += size
        if self._bytes > _FULL_BODIES * self._settings.max_body_bytes:
            raise HTTPException(429, "Too many large requests are in flight.")
