"""The base of every part of a policy, and what identifies its settings."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from ruamel.yaml import YAML

OPERATIONAL: dict[str, Any] = {"moves": "nothing"}
"""Marks a field that moves neither a score nor a decision, such as a URL or a cap."""

DECIDING: dict[str, Any] = {"moves": "decisions"}
"""Marks a field that moves decisions but no score, such as a threshold."""


class Section(BaseModel):
    """A field's `description` is its comment in policy.yaml.

    An unmarked field is taken to move scores, and so goes into the fingerprint.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _fill_emptied(cls, given: Any) -> Any:
        """In YAML, a list or a map whose last item was deleted holds null."""
        if not isinstance(given, dict):
            return given
        emptied = {
            name: type(field.default)()
            for name, field in cls.model_fields.items()
            if isinstance(field.default, tuple | dict) and name in given and given[name] is None
        }
        return {**given, **emptied}


def settings(section: BaseModel, *, deciding: bool) -> dict[str, Any]:
    """The values that move scores, and with `deciding` those that move decisions too.

    Defaults are left out, so that a release which adds a field voids no certificate. For the same reason
    a field's default must never change: presets are the place for new values.
    """
    left_out = [OPERATIONAL] if deciding else [OPERATIONAL, DECIDING]

    def plain(value: Any) -> Any:
        if isinstance(value, BaseModel):
            return settings(value, deciding=deciding)
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        return value

    return {
        name: plain(getattr(section, name))
        for name, field in type(section).model_fields.items()
        if field.json_schema_extra not in left_out
        and (name == "kind" or plain(getattr(section, name)) != plain(field.default))
    }


def as_json(value: Any) -> Any:
    """A policy file's numbers and truth values arrive as text with a YAML tag, and no schema converts these."""
    if isinstance(value, dict):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_json, value))
    if not isinstance(value, str):
        return value
    is_typed = str(getattr(value, "tag", "")).endswith((":int", ":float", ":bool"))
    return YAML(typ="safe").load(str(value)) if is_typed else str(value)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
