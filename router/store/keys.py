"""keys.json: the service's named keys. It holds their hashes, and no key."""

import hashlib
import re
import secrets
from pathlib import Path
from typing import Literal, TypeAlias

from pydantic import BaseModel, Field, ValidationError

from triage_router.policies.base.errors import FolderError, InputError
from triage_router.policies.base.phrases import suggest
from triage_router.store.folder import writable, write_atomically
from triage_router.store.manifest import now

KEYS = "keys.json"
KEYS_FORMAT = 1
Role: TypeAlias = Literal["submit", "review", "admin"]


class Key(BaseModel):
    name: str
    role: Role
    sha256: str
    created: str
    revoked: str | None = None


class _Stored(BaseModel):
    format: int = Field(KEYS_FORMAT, le=KEYS_FORMAT)
    keys: list[Key]


def hashed(key: bytes) -> str:
    """A key has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(key).hexdigest()


def read_keys(folder: Path) -> list[Key]:
    """Revoked ones included."""
    try:
        return _Stored.model_validate_json((folder / KEYS).read_bytes()).keys
    except FileNotFoundError:
        return []
    except (OSError, ValidationError) as error:
        raise FolderError(
            f"{folder / KEYS} cannot be read, is damaged, or is from a later release.\n"
            "Restore it, or delete it and add the keys again."
        ) from error


def add_key(folder: Path, name: str, role: Role) -> str:
    """Returns the key, which cannot be shown again."""
    if not re.fullmatch(r"\w[\w.@+' -]{0,63}(?<! )", name):
        raise InputError(
            f"{name[:80]!r} cannot name a key. Use up to 64 letters, digits, spaces and . @ + ' _ -, "
            "beginning with a letter or a digit."
        )
    keys = read_keys(folder)
    if any(it.name.casefold() == name.casefold() and not it.revoked for it in keys):
        raise InputError(f'There is a key named "{name}" already. To replace it, revoke it first.')
    key = f"triage_{secrets.token_hex(32)}"
    _write(folder, [*keys, Key(name=name, role=role, sha256=hashed(key.encode()), created=now())])
    return key


def revoke_key(folder: Path, name: str) -> None:
    keys = read_keys(folder)
    valid = {it.name: it for it in keys if not it.revoked}
    if name not in valid:
        raise InputError(
            f'No key in use is named "{name}".{suggest(name, list(valid))} See: triage keys list'
        )
    valid[name].revoked = now()
    _write(folder, keys)


def _write(folder: Path, keys: list[Key]) -> None:
    with writable(folder):
        write_atomically(folder / KEYS, _Stored(keys=keys).model_dump_json(indent=1).encode())
