"""Trains a moderation head, so that every example also has a calibrated score from a model that never saw it.

Each question has these views: a linear SVM on n-grams, another on n-grams weighted by how one-sided they are
(Wang and Manning 2012, "Baselines and Bigrams"), a sparse one on whole words, a ridge regression on what the
encoder and the safety model see, the likeness to the category's description, and the safety model's own odds.
A logistic map, fitted on out-of-fold scores, weighs and calibrates them. All are linear, so they add up to one
model, and the head is the mean of the folds' models.
"""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

from triage_router.models.categories import head as heads
from triage_router.models.categories.cautions import Cautions
from triage_router.models.categories.disguises import Dictionary
from triage_router.models.categories.head import NO_MODEL, CategoryHead, Vocabulary, Weights, whole_words
from triage_router.models.categories.passages import common_scripts, spaced_words, usual_length
from triage_router.models.categories.reader import Reader
from triage_router.models.categories.safety import harm_for
from triage_router.policies.base.progress import Progress
from triage_router.policies.base.vocabulary import NO, UNKNOWN, YES, FittedLabel
from triage_router.policies.proof.calibration import Array, fit_logistic
from triage_router.shortlist.words.ngrams import inverse_frequency

FOLDS = 5
FEWEST_ANSWERS = 5
"""A question is trained once it has this many of yes, and of no."""
_SHARES = np.array([0.25, 0.1, 0.0, 0.6, 0.0, 0.05])
"""Of each view in the pool, at an equal spread, until the examples say otherwise."""
_SHARE_PENALTY, _FEW = 10.0, 100
"""The pull towards those shares, which fades once the rarer answer has more than this many examples."""
_RIDGE = 3.0
_LIKENESS_SCALE, _ODDS_SCALE, _INNER_SCALE = 3.0, 0.25, 0.7
_PENALTY = 1.0
_NGRAM_COST, _ONE_SIDED_COST, _WORD_COST = 0.5, 0.3, 0.15
_DESCRIPTION_SLOPE, _DESCRIPTION_EVEN = 12.0, 0.4
"""From a description alone, the odds are even at this similarity. Nothing calibrates that."""


@dataclass(frozen=True, slots=True)
class Trained:
    head: CategoryHead
    folds: list[CategoryHead]
    """Each has not seen the examples of its fold."""
    learned: list[bool]
    """For each question, whether it had enough answers."""
    harms: list[str | None]
    """For each category, the safety model's label for it, if it has one."""


def fit_rising(features: Array, answers: Array, prior: Array, penalty: float = _PENALTY) -> Array:
    """A logistic map whose first feature is the constant. A feature that would count against itself is dropped."""
    kept = np.ones(len(prior), bool)
    while True:
        weights = np.zeros(len(prior))
        weights[kept] = fit_logistic(features[:, kept], answers.astype(float), prior[kept], penalty)
        if (weights[1:] >= 0).all():
            return weights
        kept[1 + weights[1:].argmin()] = False


def train_head(
    reader: Reader,
    categories: Sequence[FittedLabel],
    well_meant: Sequence[str],
    given: Sequence[str],
    truth: Array,
    folds: Array,
    *,
    ngrams: bool,
    progress: Progress,
) -> Trained:
    """`truth` is the `given` texts by questions, and `folds` has each text's fold. There may be no texts."""
    encoder, settings, harms = reader.encoder, heads.SETTINGS, reader.harms
    dictionary = Dictionary.gather(given, encoder.words())
    posts = list(map(dictionary.plain, given))
    texts = [post.text for post in posts]
    descriptions = [": ".join(filter(None, [it.wording, it.description])) for it in categories]
    described, kind = np.split(encoder.encode([*descriptions, *well_meant]).vectors, [len(descriptions)])
    found = reader.read(texts or descriptions, progress)
    centre, safety_centre = (
        found.layers.mean(axis=0),
        found.safety[:, len(harms) :].mean(axis=0, dtype=np.float32),
    )
    # One empty text is added, so that there is a row even with no examples.
    counted = [*(texts if ngrams else [""] * len(texts)), ""]
    frequency = settings.hashing.frequency(counted)
    seen = np.flatnonzero(frequency)
    uses = Counter(word for text in counted for word in whole_words(text))
    whole = sorted(word for word, count in uses.items() if count > 1)
    vocabulary = Vocabulary(settings.hashing, seen, inverse_frequency(frequency[seen], len(counted)), whole)
    words = vocabulary.vectors(counted)[:-1]
    dense = reader.features(found, centre, safety_centre)[: len(texts)]
    features = _Features(words, len(seen), dense, folds, centre.size, described, len(harms))

    progress.start("Fitting the categories", truth.shape[1])
    learned = [bool(min((own == YES).sum(), (own == NO).sum()) >= FEWEST_ANSWERS) for own in truth.T]
    matched = [harm_for(it.wording, harms) for it in categories]
    models = []
    for answers, trains, vector, harm in zip(
        truth.T, learned, [None, *described], [None, *matched], strict=True
    ):
        by_description, by_safety = (
            features.by_description(vector, encoder.baseline),
            features.by_safety(harm),
        )
        if trains:
            models.append(features.fit(answers, [by_description, by_safety]))
        else:
            judged = harm is not None or (vector is None and bool(harms))
            models.append(np.tile(by_safety if judged else by_description, (FOLDS, 1)))
        progress.advance(1)

    def weights(flat: Array) -> Weights:
        return Weights(flat[: words.shape[1]], flat[words.shape[1] : -1], flat[-1])

    stacked = np.stack(models, axis=-1)
    vectors, odds = found.layers[: len(texts), 0], found.safety[: len(texts), : len(harms)]
    cautions = Cautions.fit(kind, encoder.baseline, vectors, odds, [it.emoji for it in posts], truth[:, 0])
    head = CategoryHead(
        settings,
        Reader(encoder, reader.safety),
        vocabulary,
        centre,
        safety_centre,
        weights(stacked.mean(axis=0)),
        usual_length(texts),
        common_scripts(texts or descriptions),
        frozenset(word for text in texts for word in spaced_words(text)),
        learned[0],
        dictionary,
        cautions.remembering(given, truth[:, 0]),
    )
    knowing = reader.knowing(texts, found) if texts else head.reader
    by_fold = [replace(head, weights=weights(own), reader=knowing, cautions=cautions) for own in stacked]
    return Trained(head, by_fold, learned, [None if at is None else harms[at] for at in matched])


class _Features:
    """A model is one vector: the weights of `words`, those of `dense`, and the bias."""

    def __init__(
        self,
        words: sparse.csr_array,
        ngrams: int,
        dense: Array,
        folds: Array,
        centred: int,
        described: Array,
        harms: int,
    ) -> None:
        """`words` begins with `ngrams` columns of n-grams, and `dense` with `centred` of the encoder's layers."""
        self.ngrams = ngrams
        self.words, self.dense, self.folds, self.harms = words, dense, folds, harms
        self.embedding, self.odds = centred, centred + described.shape[1]
        inner = dense.shape[1] - self.odds - 2 * harms - 1
        blocks = [sparse.eye_array(centred), _LIKENESS_SCALE * described.T]
        if harms:
            scales = np.repeat([_ODDS_SCALE, 1, _INNER_SCALE], [harms + 1, harms, inner])
            blocks.append(sparse.diags_array(scales))
        self.mixing = sparse.block_diag(blocks, "csr", np.float32)
        """From `dense` to what the ridge regression sees, where the embedding is its likeness to each description."""
        self._products: tuple[bytes, list[Array]] = b"", []

    def _model(self, bias: float, start: int = 0, weights: Array | None = None) -> Array:
        model = np.zeros(self.words.shape[1] + self.dense.shape[1] + 1, np.float32)
        model[-1] = bias
        if weights is not None:
            model[start : start + len(weights)] = weights
        return model

    def by_description(self, vector: Array | None, baseline: float) -> Array:
        if vector is None:
            return self._model(NO_MODEL)
        slope = _DESCRIPTION_SLOPE / (1 - baseline)
        bias = -slope * baseline - _DESCRIPTION_SLOPE * _DESCRIPTION_EVEN
        return self._model(bias, self.words.shape[1] + self.embedding, slope * vector)

    def by_safety(self, harm: int | None) -> Array:
        """The model's odds of one harm, or with None of the likeliest."""
        place = self.words.shape[1] + self.odds + (self.harms if harm is None else harm)
        return self._model(0, place, np.ones(1)) if self.harms else self._model(0)

    def fit(self, answers: Array, given: Sequence[Array]) -> Array:
        """Each fold's calibrated model. `given` are the views that need no training."""
        known, size = answers != UNKNOWN, self.words.shape[1]
        views, scores = [], np.zeros((len(answers), len(_SHARES)))
        for fold, ridge in enumerate(self._ridges(answers)):
            own = np.stack([*self._machines(answers, known & (self.folds != fold)), ridge, *given])
            rows = np.flatnonzero(self.folds == fold)
            scores[rows] = self.words[rows] @ own.T[:size] + self.dense[rows] @ own.T[size:-1] + own.T[-1]
            views.append(own)
        weights, bias = _pool(scores[known], answers[known])
        return np.stack([weights.astype(np.float32) @ own + self._model(bias) for own in views])

    def _ridges(self, answers: Array) -> list[Array]:
        """For each fold. The products of the features are the cost, and questions with the same posts share them."""
        known = answers != UNKNOWN
        parts = [np.flatnonzero(known & (self.folds == fold)) for fold in range(FOLDS)]
        if self._products[0] != known.tobytes():
            mixed = (
                np.hstack([self.dense[rows] @ self.mixing, np.ones((len(rows), 1), np.float32)])
                for rows in parts
            )
            self._products = known.tobytes(), [own.T @ own for own in mixed]
        products = self._products[1]
        positives = [rows[answers[rows] == YES] for rows in parts]
        sums = [np.append(self.dense[rows].sum(axis=0) @ self.mixing, len(rows)) for rows in positives]
        every, targets = np.sum(products, axis=0, dtype=float), np.sum(sums, axis=0)
        # The constant is all but free.
        every += np.diag(np.append(np.full(len(every) - 1, _RIDGE), 1e-3))
        solved = (
            linalg.cho_solve(linalg.cho_factor(every - own), targets - part)
            for own, part in zip(products, sums, strict=True)
        )
        return [self._model(it[-1], self.words.shape[1], self.mixing @ it[:-1]) for it in solved]

    def _machines(self, answers: Array, chosen: Array) -> list[Array]:
        rows = np.flatnonzero(chosen)
        words, yes = self.words[rows], answers[rows] == YES
        ngrams, whole = words[:, : self.ngrams], words[:, self.ngrams :]

        def machine(given: sparse.csr_array, start: int, scale: Array, cost: float, penalty: str) -> Array:
            if yes.all() or not yes.any() or not given.nnz:
                return self._model(0)
            scaled = given.copy()
            scaled.data *= scale[given.indices]
            fitted = LinearSVC(penalty, C=cost, dual=penalty == "l2", tol=1e-2, random_state=0)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                fitted.fit(scaled, yes)
            return self._model(fitted.intercept_[0], start, fitted.coef_[0] * scale)

        return [
            machine(ngrams, 0, np.ones(self.ngrams, np.float32), _NGRAM_COST, "l2"),
            machine(ngrams, 0, _log_count_ratio(ngrams, yes), _ONE_SIDED_COST, "l2"),
            machine(whole, self.ngrams, np.ones(whole.shape[1], np.float32), _WORD_COST, "l1"),
        ]


def _pool(scores: Array, answers: Array) -> tuple[Array, float]:
    """Each view's weight, and a constant. A few examples calibrate the usual shares, and many can move them."""
    mean, spread = scores.mean(axis=0), scores.std(axis=0)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6)
    features = np.hstack([np.ones((len(scores), 1)), (scores - mean) * scale])
    usual = np.stack([features[:, 0], features[:, 1:] @ _SHARES], axis=1)
    constant, slope = fit_rising(usual, answers, np.array([0.0, 4.0]))
    pull = max(_SHARE_PENALTY * _FEW / max(np.bincount(answers).min(), _FEW), _PENALTY)
    constant, *weights = fit_rising(features, answers, np.append(constant, slope * _SHARES), pull)
    return weights * scale, float(constant - (weights * scale) @ mean)


def _log_count_ratio(words: sparse.csr_array, yes: Array) -> Array:
    """The log ratio of each n-gram's frequency among yes and among no."""
    among_yes, among_no = (np.bincount(words[it].indices, minlength=words.shape[1]) + 1 for it in (yes, ~yes))
    return np.asarray(np.log(among_yes / among_yes.sum() / (among_no / among_no.sum())), np.float32)
