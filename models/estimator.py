"""The `sklearn` tier: any scikit-learn classifier, on a message's text or embedding, stored with no pickle."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np

from triage_router.models.base.tier import Context, Query, Tier, Training
from triage_router.policies.base.errors import ModelError, PolicyError
from triage_router.policies.base.install import full_install
from triage_router.policies.base.results import Result, Scores
from triage_router.policies.proof.calibration import Array
from triage_router.policies.spec.estimator import SklearnSpec
from triage_router.shortlist.index import Shortlist

TRUSTED = "TRIAGE_TRUSTED_TYPES"
_FILE = "estimator.skops"
_LEAST_CHANCE = 1e-4


@dataclass
class SklearnTier(Tier):
    """Its classes are the labels' wordings, which outlast a rename. With under two labels to learn it is idle."""

    Spec = SklearnSpec

    spec: SklearnSpec
    shortlist: Shortlist
    estimator: Any

    @classmethod
    def settle(cls, spec: SklearnSpec) -> SklearnSpec:
        from sklearn.utils import get_tags

        try:
            estimator = _build(spec.estimator)
        except TypeError as error:
            raise PolicyError(f"The estimator of tier {spec.name} cannot be made: {error}.") from error
        if not hasattr(estimator, "predict"):
            raise PolicyError(f"The estimator of tier {spec.name} has no `predict`. Give a classifier.")
        while steps := getattr(estimator, "steps", None) or getattr(estimator, "transformer_list", None):
            estimator = steps[0][1]
        reads = "text" if get_tags(estimator).input_tags.string else "embedding"
        return spec.model_copy(update={"reads": reads}) if spec.reads == "auto" else spec

    @classmethod
    def fit(cls, spec: SklearnSpec, training: Training) -> Self:
        wording, shortlist = {label.name: label.wording for label in training.labels}, training.shortlist
        tier, answers = cls(spec, shortlist, None), [wording[it.label] for it in training.samples]
        if len(set(answers)) < 2:
            return tier
        training.progress.start(f"Fitting {spec.name}")
        known = dict(zip(shortlist.excerpts, shortlist.vectors, strict=True))
        inputs = tier._inputs([Query(it.text, (), parts=it.parts) for it in training.samples], known)
        estimator = _build(spec.estimator)
        unseeded = [
            name
            for name, it in estimator.get_params().items()
            if name.endswith("random_state") and it is None
        ]
        try:
            tier.estimator = estimator.set_params(**dict.fromkeys(unseeded, training.seed)).fit(
                inputs, answers
            )
        except (ValueError, TypeError) as error:
            cause = str(error).partition("\n")[0][:200]
            raise ModelError(
                f"Tier {spec.name} cannot be fitted on the {spec.reads}: {cause}\nCheck its estimator, and `reads`."
            ) from error
        return tier

    def save(self, folder: Path) -> None:
        from skops.io import dump

        dump(self.estimator, folder / _FILE)

    @classmethod
    @full_install()
    def load(cls, spec: SklearnSpec, context: Context) -> Self:
        from skops.io import get_untrusted_types, load

        names = get_untrusted_types(file=context.folder / _FILE)
        for name in names:
            _trusted_class(name)
        return cls(spec, context.shortlist, load(context.folder / _FILE, trusted=names))

    def score(self, batch: Sequence[Query]) -> list[Result]:
        if self.estimator is None:
            return [Scores({}) for _ in batch]
        rows = [dict(zip(self.estimator.classes_, row, strict=True)) for row in self._scores(batch).tolist()]
        return [
            Scores({"sklearn": tuple(row.get(it.wording, least) for it in query.candidates)})
            for query, row, least in zip(batch, rows, (min(it.values()) for it in rows), strict=True)
        ]

    def _scores(self, batch: Sequence[Query]) -> Array:
        inputs, estimator = self._inputs(batch, {}), self.estimator
        if hasattr(estimator, "predict_proba"):
            return np.asarray(np.log(estimator.predict_proba(inputs) + _LEAST_CHANCE))
        if not hasattr(estimator, "decision_function"):
            return np.asarray(estimator.predict(inputs)[:, None] == estimator.classes_, float)
        margins = np.asarray(estimator.decision_function(inputs))
        return margins if margins.ndim == 2 else np.stack([-margins, margins], axis=1)

    def _inputs(self, batch: Sequence[Query], known: dict[str, Array]) -> Any:
        if self.spec.reads == "text":
            return [query.text for query in batch]
        shortlist = self.shortlist
        texts = [shortlist.excerpt(shortlist.reader.document(it.text, it.parts)) for it in batch]
        for text, query in zip(texts, batch, strict=True):
            if query.features and not shortlist.skips_encoder:
                known[text] = query.features.batch.layers[query.features.row, 0]
        if missing := [text for text in texts if text not in known]:
            known.update(zip(missing, shortlist.encoder.encode(missing).vectors, strict=True))
        return np.stack([known[text] for text in texts])


def _build(plain: Any) -> Any:
    if isinstance(plain, list):
        return list(map(_build, plain))
    if not isinstance(plain, dict):
        return plain
    built = {key: _build(value) for key, value in plain.items()}
    if "class" in built:
        kind = _trusted_class(str(built.pop("class")))
        if not hasattr(kind, "get_params"):
            raise PolicyError(f"{plain['class']} is not a scikit-learn estimator.")
        return kind(**built)
    return tuple(built["tuple"]) if "tuple" in built else dict(built.get("dict", built))


def _trusted_class(name: str) -> Any:
    """Making an object runs its code, and the policy or the folder may be someone else's."""
    listed = name in re.split(r"[\s,]+", os.environ.get(TRUSTED, ""))
    if listed or (name.startswith(("sklearn.", "numpy.", "scipy.")) and ".tests." not in name):
        with suppress(ImportError, AttributeError, ValueError):
            found = resolve_name(name)
            if listed or (isinstance(found, type) and found.__module__.startswith(name.partition(".")[0])):
                return found
    raise PolicyError(
        f"{name} is not a class of scikit-learn, or cannot be imported. If it is your own and you trust this "
        f"router, install it and add its name to {TRUSTED}."
    )
