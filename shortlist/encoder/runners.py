"""The two ways to run an encoder on windows of text: our int8 graph, or sentence-transformers."""

import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from triage_router.policies.base.errors import ModelError
from triage_router.policies.base.install import full_install
from triage_router.policies.proof.calibration import Array
from triage_router.shortlist.encoder.cores import core_count, spread

_TOKENS_A_CALL = 160
"""Enough to pay for reading the weights, and few enough for the activations to stay in a core's cache."""
_MOST_SPLIT = 4


@dataclass(frozen=True, slots=True)
class Window:
    """As much of a text as the encoder reads at once, with the encoder's prefix and special tokens."""

    text: str
    ids: list[int]


class Runner(Protocol):
    def run(self, windows: Sequence[Window]) -> Array:
        """An array of windows by layers by dimensions, the last layer first. Safe to call from several threads."""


def open_session(graph: str | bytes, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Threads that spin between messages start on the next at once. They obey the same switch as torch's.
    if os.environ.get("OMP_WAIT_POLICY", "").upper() == "PASSIVE":
        options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 3
    # Planning memory per input shape costs more than it saves when every length differs.
    options.enable_mem_pattern = False
    # The graph is fused already. The optimiser would join Add and LayerNormalization into a kernel
    # that is six times slower than the pair.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


_WIDE: weakref.WeakSet[Any] = weakref.WeakSet()
_INHERITED: list[Any] = []


def _retire_wide_sessions() -> None:
    """A forked child has none of their threads, and to free a session would wait for those for ever."""
    _INHERITED.extend(_WIDE)
    _WIDE.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_retire_wide_sessions)


class GraphRunner:
    """Batches windows of one length. Each core gets whole batches, which scales better than splitting products.

    A lone call has its products split, in a second session, since a session's threads are fixed.
    """

    def __init__(self, path: Path, pooling: str) -> None:
        self._narrow = open_session(str(path), 1)
        self._wide = (
            open_session(str(path), min(core_count(), _MOST_SPLIT)) if core_count() > 1 else self._narrow
        )
        _WIDE.add(self._wide)
        self._pooling = pooling

    def run(self, windows: Sequence[Window]) -> Array:
        by_length: dict[int, list[int]] = {}
        for at, window in enumerate(windows):
            by_length.setdefault(len(window.ids), []).append(at)
        # Longest first, so that no core is left with a long call at the end.
        calls = [
            own[start : start + size]
            for length, own in sorted(by_length.items(), reverse=True)
            for size in [max(_TOKENS_A_CALL // length, 1)]
            for start in range(0, len(own), size)
        ]
        batches = [np.array([windows[at].ids for at in call], np.int64) for call in calls]
        session = self._wide if len(calls) == 1 and self._wide in _WIDE else self._narrow
        vectors = np.concatenate(spread("encoder", partial(self._run, session), batches, core_count()))
        return vectors[np.argsort(np.concatenate(calls))]

    def _run(self, session: Any, ids: Array) -> Array:
        last, *inner = session.run(None, {"ids": ids})
        pooled = last[:, 0] if self._pooling == "cls" else last.sum(axis=1)
        return np.stack([pooled, *(tokens.sum(axis=1) for tokens in inner)], axis=1)


class TorchRunner:
    """Runs any encoder that sentence-transformers can load, on a GPU when there is one."""

    def __init__(self, model: Any) -> None:
        self._model = model
        # The model's tokenizer keeps its padding and truncation as shared state.
        self._lock = threading.Lock()

    def run(self, windows: Sequence[Window]) -> Array:
        with self._lock:
            texts = [window.text for window in windows]
            vectors = self._model.encode(texts, prompt="", show_progress_bar=False)
        return np.asarray(vectors, np.float32)[:, None]


@full_install()
def load_sentence_transformer(name: str, revision: str | None = None, device: str | None = None) -> Any:
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        return SentenceTransformer(name, revision=revision, device=device).float()
    # The hub, the file formats and the model classes each raise their own errors.
    except Exception as error:
        raise unloadable(name, error) from error


def unloadable(name: str, error: Exception) -> ModelError:
    cause = str(error).strip().partition("\n")[0]
    return ModelError(
        f'The encoder "{name}" cannot be loaded: {cause}\n'
        "Give a hub name, such as sentence-transformers/all-MiniLM-L6-v2, or a folder that holds a model."
    )
