"""The nearest entries, for more labels than a message can have as candidates.

FAISS finds them where it is installed, and NumPy finds the same ones elsewhere. On macOS FAISS is never loaded,
because its OpenMP runtime and torch's crash each other there.
"""

import sys
from contextlib import suppress
from typing import Any

import numpy as np

from triage_router.policies.proof.calibration import Array

faiss: Any = None
if sys.platform != "darwin":
    with suppress(ImportError):
        import faiss

        # FAISS multiplies matrices from this many query values up. That is twice as fast from two dozen
        # queries, and its default waits for hundreds.
        faiss.cvar.distance_compute_blas_threshold = min(faiss.cvar.distance_compute_blas_threshold, 8192)


class Neighbours:
    """An exact index over some of the entries."""

    def __init__(self, vectors: Array, entries: Array, count: int) -> None:
        self._entries = entries
        # Asking for more than the index holds would pad the answer with -1.
        self._count = min(count, len(entries))
        self._index: Any
        if faiss:
            self._index = faiss.IndexFlatIP(vectors.shape[1])
            self._index.add(vectors[entries])
        else:
            self._index = vectors[entries]

    def best_per_label(self, queries: Array, owners: Array, hidden: Array | None) -> Array:
        """A label with no entry among the neighbours gets the farthest neighbour's cosine, its upper bound."""
        count = self._count
        if not count:
            return np.full((len(queries), owners[-1] + 1), -1, np.float32)
        cosines, found = self._search(queries, count)
        found, rows = self._entries[found], np.arange(len(queries))[:, None]
        floor = (
            cosines.min(axis=1, keepdims=True)
            if count < len(self._entries)
            else np.full((len(queries), 1), -1, np.float32)
        )
        best = np.repeat(floor, owners[-1] + 1, axis=1)
        if hidden is not None:
            cosines[hidden[rows, found]] = -1
        np.maximum.at(best.ravel(), (rows * best.shape[1] + owners[found]).ravel(), cosines.ravel())
        return best

    def _search(self, queries: Array, count: int) -> tuple[Array, Array]:
        if isinstance(self._index, np.ndarray):
            every = queries @ self._index.T
            nearest = np.argpartition(every, -count, axis=1)[:, -count:]
            return np.take_along_axis(every, nearest, 1), nearest
        # One core, since idle FAISS threads would spin on the cores that the encoder needs.
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)
        try:
            cosines, found = self._index.search(queries, count)
        finally:
            faiss.omp_set_num_threads(threads)
        return cosines, found
