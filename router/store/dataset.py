"""The messages that a version keeps, so that the next version can be fitted on them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from triage_router.policies.base.vocabulary import Example, Message, Sample
from triage_router.store.folder import RouterFolder, readable
from triage_router.store.migrations import migrate_sample

_SAMPLES, _SETTLED, _UNLABELLED = "examples.jsonl", "settled.jsonl", "unlabelled.jsonl"
_OPTIONAL = ("time", "answers", "outputs", "outputs_only", "thread", "unread")


@dataclass(frozen=True, slots=True)
class Dataset:
    samples: Sequence[Sample]
    """In the order of their draws. `train` and `certify` are those with a label."""
    settled: Sequence[Example] = ()
    """Those that a rule keeps from the models. If the rule goes, they belong among the samples again."""

    @property
    def train(self) -> list[Sample]:
        return [sample for sample in self.samples if not (sample.certify or sample.outputs_only)]

    @property
    def certify(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.certify and not sample.outputs_only]

    @classmethod
    def read(cls, folder: RouterFolder) -> Self:
        path = folder.version_path
        with readable(folder.path):
            samples = [Sample(**row) for row in _rows(path / _SAMPLES)]
            return cls(samples, _optional(path / _SETTLED))

    def write(self, version: Path) -> None:
        _write(version / _SAMPLES, self.samples)
        _write(version / _SETTLED, self.settled)


def stored_unlabelled(folder: RouterFolder) -> list[Example]:
    with readable(folder.path):
        return _optional(folder.version_path / _UNLABELLED)


def store_unlabelled(version: Path, messages: Sequence[Example]) -> None:
    if messages:
        _write(version / _UNLABELLED, messages)


def _write(path: Path, examples: Sequence[Example]) -> None:
    # In a copied version it may be a link, which a write must not go through.
    path.unlink(missing_ok=True)
    # A lone surrogate becomes the escape that JSON has for it.
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(_line(example) for example in examples)


def _optional(path: Path) -> list[Example]:
    return [Example(**row) for row in _rows(path)] if path.exists() else []


def _line(example: Example) -> str:
    row = {each.name: getattr(example, each.name) for each in fields(example) if each.name != "parts"}
    row = {name: value for name, value in row.items() if value or name not in _OPTIONAL}
    if message := example.message:
        row["message"] = {
            "text": message.text,
            "subject": message.subject,
            "metadata": dict(message.metadata),
        }
        if (message.text, message.subject, message.metadata) == (example.text, None, {}):
            del row["message"]
    return json.dumps(row, ensure_ascii=False, skipkeys=True, default=str) + "\n"


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        for line in file:
            row = migrate_sample(json.loads(line))
            message = row.get("message", {"text": row["text"]})
            yield row | {"message": message and Message(**message)}
