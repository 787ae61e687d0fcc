"""Who may call what: the holder of a key by its role, or with no keys, programs on this machine."""

import hmac
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from fastapi import HTTPException

from triage_router.api.base.caller import Caller
from triage_router.policies.base.errors import FolderError, InputError
from triage_router.service.base.logs import fields
from triage_router.service.base.settings import is_loopback
from triage_router.store.keys import KEYS, hashed, read_keys

_HOST = re.compile(r"(?:\[(?P<bracketed>[0-9a-f:.]+)\]|(?P<plain>[a-z0-9.-]+))(?::[0-9]+)?")
_BOTH = ("GET /v1/me", r"GET /openapi\.json", "GET /v1/messages/.+", "POST /v1/appeals")
_ALLOWED = {
    "submit": (
        *_BOTH,
        "POST /v1/(route|messages)(/batch)?",
        "POST /v1/(moderations|systemone)",
        "GET /v1/results",
    ),
    "review": (
        *_BOTH,
        "GET /v1/(review|search|topics|policy|status)",
        "POST /v1/leases",
        "(POST|DELETE) /v1/(leases|review)/.+",
    ),
    "admin": (".+",),
}
"""A new route is for admins until it is listed here."""
_ROLES = {role: re.compile("|".join(requests), re.DOTALL) for role, requests in _ALLOWED.items()}
_log = logging.getLogger(__name__)


class Access:
    def __init__(self, folder: Path, shared_key: str | None) -> None:
        self._folder, self._shared_key = folder, shared_key
        self._named: dict[str, Caller] = {}
        self._read: tuple[int, int, int] | None = None
        self.locked = bool(shared_key)
        """Once there have been keys it stays so, lest a lost file open the service."""
        read_keys(folder)
        self._refresh()

    def admit(self, request: str, headers: Mapping[bytes, bytes], *, needs_key: bool) -> Caller | None:
        """`request` is the method and the path. Returns None where no key is needed."""
        self._refresh()
        if not self.locked:
            _check_local(headers)
            return Caller("admin")
        if not needs_key:
            return None
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        shared = self._shared_key and hmac.compare_digest(given.strip(), self._shared_key.encode())
        caller = Caller("admin") if shared else self._named.get(hashed(given.strip()))
        if scheme.lower() != b"bearer" or caller is None:
            detail = "Send a valid key in the header Authorization: Bearer KEY"
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        if not _ROLES[caller.role].fullmatch(request):
            raise HTTPException(
                403, f"This key has the role {caller.role}, which does not allow this request."
            )
        return caller

    def _refresh(self) -> None:
        """Looks at the file on every request, so that a revoked key ends at once."""
        state = None
        with suppress(OSError):
            found = (self._folder / KEYS).stat()
            state = found.st_ino, found.st_mtime_ns, found.st_size
        if state == self._read:
            return
        self._read, self._named, self.locked = state, {}, True
        try:
            self._named = {
                it.sha256: Caller(it.role, it.name) for it in read_keys(self._folder) if not it.revoked
            }
        except FolderError as error:
            _log.error(str(error))
        _log.info(
            "Read the named keys.", extra=fields(keys={it.name: it.role for it in self._named.values()})
        )


def _check_local(headers: Mapping[bytes, bytes]) -> None:
    """A page can reach loopback under its own name (DNS rebinding), or under ours from its own origin."""
    host = headers.get(b"host", b"").decode("latin-1").lower()
    named = _HOST.fullmatch(host)
    if not named or not is_loopback(named["bracketed"] or named["plain"]):
        raise HTTPException(
            403, "With no key, the host must be localhost. To use another, set TRIAGE_API_KEY."
        )
    # An image or a script that another site's page asks for comes with no Origin.
    embedded = headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and (
        headers.get(b"sec-fetch-dest") != b"document"
    )
    if embedded or headers.get(b"origin", b"").decode("latin-1").lower() not in ("", f"http://{host}"):
        raise HTTPException(403, "Requests from other sites' pages are refused.")


def read_key(file: Path | None) -> str | None:
    """The service's key: TRIAGE_API_KEY, or else what the file holds."""
    key = os.environ.get("TRIAGE_API_KEY", "").strip()
    if file and not key:
        try:
            key = file.read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise InputError(f"The key file {file} cannot be read: {error.strerror}.") from error
        if not key:
            raise InputError(f"The key file {file} is empty. Fill it with: openssl rand -hex 32")
    if not (key.isascii() and key.isprintable()):
        raise InputError("The API key must be one line of ASCII, since it is sent in a header.")
    return key or None
