"""The `sklearn` kind of tier, and a scikit-learn estimator as plain data."""

import inspect
import os
from typing import Any, Literal

from pydantic import Field, JsonValue, field_validator

from triage_router.policies.base.errors import PolicyError
from triage_router.policies.spec.section import as_json
from triage_router.policies.spec.tiers import TierSpec


class SklearnSpec(TierSpec):
    fewest_examples = 10

    kind: Literal["sklearn"] = "sklearn"
    estimator: dict[str, JsonValue] = Field(
        {"class": "sklearn.linear_model.LogisticRegression", "C": 10},
        description="The classifier: its `class`, and its parameters.",
    )
    reads: Literal["auto", "text", "embedding"] = Field(
        "auto", description="What it is given. With auto, the text if it is a pipeline that takes strings."
    )

    @field_validator("estimator", mode="before")
    @classmethod
    def _plain(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "class" not in given:
            raise ValueError("give a `class`, such as sklearn.svm.LinearSVC, and its parameters beside it")
        return as_json(given)

    def model_name(self, shared_encoder: str) -> str:
        return str(self.estimator["class"]).rpartition(".")[2]


def describe(value: Any) -> Any:
    """For `json.dumps`: what a policy that is given as a dict may hold beside plain data."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, type) or not hasattr(value, "get_params"):
        raise PolicyError(
            f"A policy is saved as plain data, so it cannot hold {value!r:.80}. Leave that out."
        )
    kind = type(value)
    usual = {name: repr(it.default) for name, it in inspect.signature(kind).parameters.items()}
    given = {name: it for name, it in value.get_params(deep=False).items() if repr(it) != usual.get(name)}
    # The private modules of scikit-learn move between its releases.
    module = kind.__module__.partition("._")[0] if kind.__module__.startswith("sklearn.") else kind.__module__
    return {"class": f"{module}.{kind.__name__}", **{name: _marked(it) for name, it in given.items()}}


def _marked(value: Any) -> Any:
    """JSON has no tuples and only strings as keys, and some parameters insist on the difference."""
    if isinstance(value, dict):
        return {"dict": [[key, _marked(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": list(map(_marked, value))}
    return list(map(_marked, value)) if isinstance(value, list) else value
