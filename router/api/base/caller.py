"""Who sent a request."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from triage_router.store.keys import Role


@dataclass(frozen=True, slots=True)
class Caller:
    role: Role
    name: str | None = None
    """None with the shared key, or with no key."""

    @property
    def owner(self) -> str:
        """The name that a submit key's messages are kept under. Empty for a caller who may see all."""
        return (self.name or "") if self.role == "submit" else ""

    def who(self, typed: str | None = None) -> str:
        """For the activity log. No key's name begins with a bracket, so a typed name cannot pass for one."""
        return self.name or f"(unnamed) {typed or ''}".strip()


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


Calling = Annotated[Caller, Depends(_caller)]
