"""The `head` of a moderation router: for each yes-or-no question, one linear model.

The first question is whether a post is in any category, and the rest are the categories.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from triage_router.models.categories.cautions import Cautions, fingerprint
from triage_router.models.categories.disguises import LINK, Dictionary, Plain
from triage_router.models.categories.passages import (
    has_foreign_word,
    is_unfamiliar,
    passages,
    spaced_words,
    windows,
)
from triage_router.models.categories.reader import Reader
from triage_router.models.categories.safety import Classifier
from triage_router.policies.base.results import Scores
from triage_router.policies.proof.calibration import Array
from triage_router.shortlist.encoder.model import Encoder
from triage_router.shortlist.settings import Settings
from triage_router.shortlist.words.featuriser import Featuriser
from triage_router.shortlist.words.ngrams import Hashing

VIEW = "odds"
NO_MODEL = -1000.0
"""The bias of the first question where neither examples nor a safety model answer it."""
_SAFETY, _DICTIONARY = "safety", "dictionary.json"
_CHUNK = 512


@dataclass(frozen=True)
class CategorySettings(Settings):
    FILE = "categories.settings.json"
    hashing: Hashing = Hashing(
        Featuriser(re.compile(r"\w{1,40}"), casefold=False), "murmur", 2**19, kept=None
    )
    window_stride: float = 0.75
    many_windows: int = 8
    """Past this many windows their mean counts for less, since the riskiest passage finds a lone violation."""
    short_post: int = 200
    """A post of up to this many characters has no room to bury anything, and is not read in passages."""
    passage_words: tuple[int, ...] = (4, 8, 16)
    passage_penalties: tuple[float, ...] = (1.0, 0.3, 0.0)
    """Taken off the log odds for each size of passage, since a few harmless words often look risky by chance."""
    passages_embedded: int = 3
    """For each size of passage, how many of the riskiest by their n-grams are embedded too."""
    most_unknown: float = 0.5
    fewest_known: float = 0.25
    """A post is unreadable past these shares of characters without a token, and of words that examples had."""


SETTINGS = CategorySettings()


@dataclass(frozen=True, slots=True)
class Reading(Scores):
    """The one view holds each question's calibrated log odds."""

    peak: float = -np.inf
    """The log odds of the riskiest passage. A short post has none. It is infinite where a caution forbids allowing."""
    window: tuple[int, int] = (0, 0)
    readable: bool = True
    well_meant: bool = False


class _Windows(NamedTuple):
    odds: Array
    unknown: Array
    well_meant: Array
    alarming: Array


@dataclass(frozen=True, slots=True)
class Weights:
    """The last axis is the questions."""

    words: Array
    embedding: Array
    bias: Array


def whole_words(text: str) -> set[str]:
    return set(spaced_words(LINK.sub("", text)))


class Vocabulary:
    """What the weights have rows for: the hashed n-grams that the examples had, and then their whole words.

    A word's column says only whether a text has it, so one word counts the same in a short post and a long one.
    """

    def __init__(self, hashing: Hashing, ngrams: Array, idf: Array, words: Sequence[str]) -> None:
        self.ngrams, self.idf, self.words, self._hashing = ngrams, idf, words, hashing
        self._place = {word: at for at, word in enumerate(words)}
        # An n-gram that no example has weighs as the rarest do, so unfamiliar text scores near the prior.
        self._every_idf = np.full(hashing.columns, idf.max(initial=1), np.float32)
        self._column = np.full(hashing.columns, -1, np.int32)
        self._every_idf[ngrams], self._column[ngrams] = idf, np.arange(len(ngrams))

    def vectors(self, texts: Sequence[str]) -> sparse.csr_array:
        every = self._hashing.vectors(texts, self._every_idf)
        columns = self._column[every.indices]
        known = columns >= 0
        starts = np.concatenate([[0], np.cumsum(known)])[every.indptr].astype(np.int32)
        ngrams = sparse.csr_array((every.data[known], columns[known], starts), (len(texts), len(self.ngrams)))
        return sparse.hstack([ngrams, self._present(texts)], "csr") if self.words else ngrams

    def _present(self, texts: Sequence[str]) -> sparse.csr_array:
        found = [sorted(self._place[it] for it in whole_words(text) if it in self._place) for text in texts]
        columns = np.array([at for own in found for at in own], np.int32)
        starts = np.cumsum([0, *map(len, found)], dtype=np.int32)
        return sparse.csr_array(
            (np.ones(len(columns), np.float32), columns, starts), (len(texts), len(self.words))
        )


@dataclass(frozen=True)
class CategoryHead:
    settings: CategorySettings
    reader: Reader
    vocabulary: Vocabulary
    centre: Array
    safety_centre: Array
    weights: Weights
    window: int
    scripts: Sequence[str]
    lexicon: frozenset[str]
    """The examples' words."""
    learned_risk: bool
    """Whether enough posts answered the first question. If not, the likeliest harm or category does."""
    dictionary: Dictionary | None
    cautions: Cautions | None
    """A router of the first release has neither of these two."""
    emoji_odds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path, encoder: Encoder) -> Self:
        settings, words = CategorySettings.load(folder), folder / _DICTIONARY
        safety = Classifier.load(folder / _SAFETY) if (folder / _SAFETY).exists() else None
        with np.load(folder / "categories.npz") as stored:
            whole = stored.get("whole_words", np.zeros(0, np.uint8)).tobytes().decode().split()
            return cls(
                settings,
                Reader(encoder, safety),
                Vocabulary(settings.hashing, stored["ngrams"], stored["idf"], whole),
                stored["centre"],
                stored.get("safety_centre", np.zeros(0)),
                Weights(stored["words"], stored["meaning"], stored["bias"]),
                int(stored["window"]),
                stored["scripts"].tolist(),
                frozenset(stored["lexicon"].tobytes().decode().split()),
                bool(stored.get("learned_risk", stored["bias"][0] != NO_MODEL)),
                Dictionary(json.loads(words.read_bytes())) if words.exists() else None,
                Cautions.load(folder),
            )

    def save(self, folder: Path) -> None:
        self.settings.save(folder)
        np.savez(
            folder / "categories.npz",
            ngrams=self.vocabulary.ngrams,
            idf=self.vocabulary.idf,
            whole_words=np.frombuffer(" ".join(self.vocabulary.words).encode(), np.uint8),
            centre=self.centre,
            safety_centre=self.safety_centre,
            window=self.window,
            lexicon=np.frombuffer(" ".join(sorted(self.lexicon)).encode(), np.uint8),
            scripts=np.array(self.scripts, str),
            words=self.weights.words,
            meaning=self.weights.embedding,
            bias=self.weights.bias,
            learned_risk=self.learned_risk,
        )
        if self.reader.safety:
            self.reader.safety.save(folder / _SAFETY)
        if self.dictionary:
            (folder / _DICTIONARY).write_text(json.dumps(self.dictionary.costs), encoding="utf-8")
        if self.cautions:
            self.cautions.save(folder)

    def read(self, texts: Sequence[str]) -> list[Reading]:
        """The odds of a long post are the mean of its windows' odds.

        The mean is Bayes' rule where any one window may be what makes a post a violation. A maximum would
        grow with the length. One bad passage can be lost in the mean, so the riskiest is given apart.
        """
        if not texts:
            return []
        posts = [self.dictionary.plain(text) if self.dictionary else Plain(text) for text in texts]
        spans = [windows(post.text, self.window, self.settings.window_stride) for post in posts]
        parts = [post.text[start:end] for post, own in zip(posts, spans, strict=True) for start, end in own]
        chunks = [self._windows(parts[start : start + _CHUNK]) for start in range(0, len(parts), _CHUNK)]
        breaks = np.cumsum([len(own) for own in spans])[:-1]
        rows = zip(
            *(np.split(np.concatenate(column), breaks) for column in zip(*chunks, strict=True)), strict=True
        )
        return list(map(self._combine, texts, posts, spans, map(_Windows._make, rows)))

    def _combine(self, given: str, post: Plain, spans: Sequence[tuple[int, int]], found: _Windows) -> Reading:
        """From the rows of a post's windows to the post's own reading."""
        settings, text, risks = self.settings, post.text, found.odds[:, 0]
        log_divisor = float(np.log(len(spans)) + np.log(max(len(spans) / settings.many_windows, 1)) / 2)
        peak = max(float(risks.max()), self.peak(text)) if len(text) > settings.short_post else -np.inf
        cautions, own = self.cautions, fingerprint(given)
        if found.alarming.any() or (
            cautions and (own in cautions.bad_texts or self._is_hostile(cautions, post))
        ):
            peak = np.inf
        start, end = spans[riskiest := int(risks.argmax())]
        return Reading(
            {VIEW: tuple((np.logaddexp.reduce(found.odds) - log_divisor).tolist())},
            peak=peak,
            # Undoing disguises changes the length, and the window is of the post as it was given.
            window=(start * len(given) // max(len(text), 1), end * len(given) // max(len(text), 1)),
            readable=bool(found.unknown.max() <= settings.most_unknown)
            and any(map(str.isalnum, text))
            and not has_foreign_word(text, self.scripts)
            and not is_unfamiliar(text, self.lexicon, settings.fewest_known),
            well_meant=bool(found.well_meant[riskiest] or (cautions and own in cautions.clean_texts)),
        )

    def _is_hostile(self, cautions: Cautions, post: Plain) -> bool:
        """By an emoji that no clean example has, and that violations have or the safety model dislikes the name of."""
        strange, safety = [it for it in post.emoji if it not in cautions.clean_emoji], self.reader.safety
        if safety and (new := [name for name in strange if name not in self.emoji_odds]):
            odds = safety.read(new)[:, : len(self.reader.harms)].max(axis=1)
            self.emoji_odds.update(zip(new, odds.tolist(), strict=True))
        return any(name in cautions.bad_emoji or self.emoji_odds.get(name, 0) > 0 for name in strange)

    def _by_words(self, texts: Sequence[str]) -> Array:
        return np.asarray(self.vocabulary.vectors(texts) @ self.weights.words + self.weights.bias)

    def _windows(self, texts: Sequence[str]) -> _Windows:
        found = self.reader.read(texts)
        features = self.reader.features(found, self.centre, self.safety_centre)
        odds = self._by_words(texts) + features @ self.weights.embedding
        odds[:, 0] = self._risk(odds)
        well_meant = alarming = np.zeros(len(texts), bool)
        if self.cautions:
            well_meant = self.cautions.is_well_meant(found.layers[:, 0])
            # Until the examples say what a violation is, the risk is the safety model's own.
            alarming = (
                self.cautions.is_alarming(found.safety[:, : len(self.reader.harms)]) & self.learned_risk
            )
        return _Windows(odds, found.unknown, well_meant, alarming)

    def _risk(self, odds: Array) -> Array:
        return odds[:, 0] if self.learned_risk else odds.max(axis=1)

    def peak(self, text: str) -> float:
        """The log odds of the riskiest passage. N-grams are cheap enough to try every few words, and models are not."""
        if not self.weights.words.any():
            return -np.inf
        runs = passages(text, self.settings.passage_words)
        risks = self._risk(self._by_words([run for own in runs for run in own]))
        by_size = np.split(risks, np.cumsum(list(map(len, runs)))[:-1])
        riskiest = [
            (own[at], penalty)
            for own, found, penalty in zip(runs, by_size, self.settings.passage_penalties, strict=True)
            for at in np.argsort(-found, kind="stable")[: self.settings.passages_embedded]
        ]
        texts, penalties = zip(*riskiest, strict=True)
        return float((self._windows(texts).odds[:, 0] - penalties).max())
