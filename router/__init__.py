"""Sorts messages into labels, and automates as much as is proven to fit an error budget."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from triage_router.policies.base.errors import FolderError, InputError, ModelError, PolicyError, TriageError
from triage_router.policies.base.progress import Progress
from triage_router.policies.base.results import Failure, Scores
from triage_router.policies.base.vocabulary import Label, Message

if TYPE_CHECKING:
    from triage_router.classifier import TriageClassifier
    from triage_router.models.base.tier import Context, Query, Tier, Training
    from triage_router.models.kinds import register_tier
    from triage_router.policies.spec.tiers import TierSpec
    from triage_router.policies.state import Step
    from triage_router.router import Router
    from triage_router.routing.decision import Decision, Suggestion

    __version__: str

__all__ = [
    "Context",
    "Decision",
    "Failure",
    "FolderError",
    "InputError",
    "Label",
    "Message",
    "ModelError",
    "PolicyError",
    "Progress",
    "Query",
    "Router",
    "Scores",
    "Step",
    "Suggestion",
    "Tier",
    "TierSpec",
    "Training",
    "TriageClassifier",
    "TriageError",
    "__version__",
    "register_tier",
]

_LAZY = {
    "Decision": "routing.decision",
    "Router": "router",
    "TriageClassifier": "classifier",
    "TierSpec": "policies.spec.tiers",
    "register_tier": "models.kinds",
    **dict.fromkeys(("Context", "Query", "Tier", "Training"), "models.base.tier"),
    "Step": "policies.state",
    "Suggestion": "routing.decision",
}


def __getattr__(name: str) -> Any:
    """Keeps the numerics out of `triage --help`."""
    if name in _LAZY:
        return getattr(import_module(f"triage_router.{_LAZY[name]}"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("triage-router")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
