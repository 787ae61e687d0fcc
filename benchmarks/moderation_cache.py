"""Keeps what the pretrained models make of each text, so that many fits on one data set run them once.

A text's result does not depend on its neighbours, so no figure changes. Speed is measured without this.
"""

import contextlib
import pickle
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from triage_router.models.categories.safety import Classifier
from triage_router.shortlist.encoder.model import Encoded, Encoder

_CHUNK = 1024
_READ, _ENCODE = Classifier.read, Encoder.encode


@contextlib.contextmanager
def forgetting() -> Iterator[None]:
    with mock.patch.object(Classifier, "read", _READ), mock.patch.object(Encoder, "encode", _ENCODE):
        yield


@contextlib.contextmanager
def remembering(file: Path) -> Iterator[None]:
    database = sqlite3.connect(file, timeout=600, check_same_thread=False)
    database.execute("CREATE TABLE IF NOT EXISTS results (model, text, result, PRIMARY KEY (model, text))")

    def rows(model: str, texts: Sequence[str], run: Callable[[list[str]], Any]) -> list[Any]:
        query = "SELECT result FROM results WHERE model = ? AND text = ?"
        found = {text: row[0] for text in texts if (row := database.execute(query, (model, text)).fetchone())}
        new = sorted({text for text in texts if text not in found}, key=len)
        for start in range(0, len(new), _CHUNK):
            chunk = new[start : start + _CHUNK]
            found |= zip(chunk, map(pickle.dumps, run(chunk)), strict=True)
            with database:
                database.executemany(
                    "REPLACE INTO results VALUES (?, ?, ?)", [(model, text, found[text]) for text in chunk]
                )
        return [pickle.loads(found[text]) for text in texts]

    def judged(model: Classifier, texts: Sequence[str], *_: Any) -> Any:
        return np.stack(rows(model.card.name, texts, lambda new: _READ(model, new)))

    def encoded(model: Encoder, texts: Sequence[str], *_: Any) -> Encoded:
        def run(new: list[str]) -> Any:
            found = _ENCODE(model, new)
            return zip(found.layers, found.unknown, strict=True)

        if not texts:
            return _ENCODE(model, texts)
        layers, unknown = zip(*rows(model.card.name, texts, run), strict=True)
        return Encoded(np.stack(layers), np.array(unknown))

    with (
        contextlib.closing(database),
        mock.patch.object(Classifier, "read", judged),
        mock.patch.object(Encoder, "encode", encoded),
    ):
        yield
