"""Sorts messages into labels, and automates as much as is proven to fit an error budget."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from triage_router.message import Message
from triage_router.policies.errors import FolderError, InputError, ModelError, PolicyError, TriageError
from triage_router.policies.progress import Progress
from triage_router.policies.vocabulary import Label

if TYPE_CHECKING:
    from triage_router.decision import Decision, Suggestion
    from triage_router.policies.state import Step
    from triage_router.router import Router

    __version__: str

__all__ = [
    "Decision",
    "FolderError",
    "InputError",
    "Label",
    "Message",
    "ModelError",
    "PolicyError",
    "Progress",
    "Router",
    "Step",
    "Suggestion",
    "TriageError",
    "__version__",
]

_LAZY = {"Decision": "decision", "Router": "router", "Step": "policies.state", "Suggestion": "decision"}


def __getattr__(name: str) -> Any:
    """Keeps the numerics out of `triage --help`."""
    if name in _LAZY:
        return getattr(import_module(f"triage_router.{_LAZY[name]}"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("triage-router")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
