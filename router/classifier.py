"""A router as a scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from triage_router.policies.base.errors import InputError
from triage_router.policies.proof.calibration import Array
from triage_router.reading.files.frames import frame_messages, is_frame, with_columns
from triage_router.router import Router
from triage_router.routing.decision import Decision

_LABEL = "triage_label"


class TriageClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`X` is a sequence of texts or `Message`s, or a DataFrame with the columns that `Router.fit` would read.

    `predict` gives the best guess for every message. With `abstain`, it gives that value in place of a guess
    that the router would leave to a person. `options` are further keywords of `Router.fit`. The fitted router
    is `router_`.
    """

    def __init__(
        self,
        *,
        max_error: float = 0.05,
        preset: str = "fast",
        policy: Any = None,
        encoder: Any = None,
        estimate: bool = False,
        abstain: Any = None,
        random_state: int = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.max_error, self.preset, self.policy, self.encoder = max_error, preset, policy, encoder
        self.estimate, self.abstain, self.random_state, self.options = (
            estimate,
            abstain,
            random_state,
            options,
        )

    def fit(self, X: Any, y: Any) -> Self:
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        check_consistent_length(X if is_frame(X) else _texts(X), y)
        self.classes_, places = np.unique(y, return_inverse=True)
        self.class_prior_ = np.bincount(places) / len(places)
        names = [str(it) for it in self.classes_[places]]
        table = is_frame(X)
        router = Router.fit(
            with_columns(X, {_LABEL: (str, names)}) if table else list(zip(_texts(X), names, strict=True)),
            preset=None if self.policy is not None else self.preset,
            policy=self.policy,
            max_error=self.max_error,
            encoder=self.encoder,
            estimate=self.estimate,
            seed=self.random_state or 0,
            label_column=_LABEL if table else None,
            **(self.options or {}),
        )
        # Reading tidies white space, and a fit merges spellings of one label under the commoner.
        known = {" ".join(str(it).split()): at for at, it in enumerate(self.classes_)}
        self._place = {label: known.get(" ".join(label.split())) for label in router.labels}
        if strange := [label for label, at in self._place.items() if at is None]:
            raise InputError(f'The router has the label "{strange[0]}", which y lacks. Give it examples.')
        self.router_ = router
        return self

    def decisions(self, X: Any) -> list[Decision]:
        """What `Router.route` says of each message."""
        check_is_fitted(self, "router_")
        folder = self.router_.folder
        return self.router_.route(
            frame_messages(X, folder.manifest.columns, folder.plan.policy.fields)
            if is_frame(X)
            else _texts(X)
        )

    def predict(self, X: Any) -> Array:
        decisions = self.decisions(X)
        guesses = self.classes_[self._chances(decisions).argmax(axis=1)]
        if self.abstain is None:
            return np.asarray(guesses)
        answers = guesses.astype(object)
        answers[[it.outcome != "decided" for it in decisions]] = self.abstain
        alike = isinstance(self.abstain, str) == isinstance(self.classes_[0], str)
        return np.array(answers.tolist()) if alike else np.asarray(answers)

    def predict_proba(self, X: Any) -> Array:
        """A message that no model could read gets the classes' shares among the examples."""
        return self._chances(self.decisions(X))

    def _chances(self, decisions: list[Decision]) -> Array:
        chances = np.tile(self.class_prior_, (len(decisions), 1))
        for row, decision in zip(chances, decisions, strict=True):
            if shares := [it.probability for it in decision.candidates]:
                places = [self._place[it.label] for it in decision.candidates]
                # The classes that are no candidates share what is left.
                row[:] = min(max(1 - sum(shares), 0) / max(len(row) - len(shares), 1), shares[-1])
                row[places] = shares
                row[places[0]] += 1e-9
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


def _texts(X: Any) -> list[Any]:
    if isinstance(X, str) or getattr(X, "shape", (0,))[1:] not in ((), (1,)):
        raise InputError("X is a sequence of texts, one for each message, or a DataFrame.")
    return list(X.to_pylist() if hasattr(X, "to_pylist") else X.ravel() if isinstance(X, np.ndarray) else X)
