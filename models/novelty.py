"""Finds a negation, or a telling word, that the examples of a message's label never had.

To an encoder and to a bag of words, "Do not close my account" and "Close my Facebook account" are both
nearly "Close my account". Counts of what each label's examples say tell them apart. At most a single
new word is embedded.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Self, TypeAlias

import numpy as np

from triage_router.policies.base.progress import Progress
from triage_router.policies.proof.calibration import Array
from triage_router.shortlist.encoder.model import Encoder, rescale
from triage_router.shortlist.entries import Entries
from triage_router.shortlist.settings import Settings
from triage_router.shortlist.words import terms
from triage_router.shortlist.words.featuriser import Featuriser

# "Cannot" is left out, since whoever cannot do a thing still wants it. So are "or not" and "why not".
_NEGATION = re.compile(
    r"(?<=\w)(?<!\bca)n['’]t\b|\b(?:(?:do|does|did)(?: not|n['’]?t)|(?:is|are|was|were|has|have|had|wo|would)nt"
    r"|(?<!\bcan )(?<!\bor )(?<!\bwhy )not|no|never|nicht|nie|niemals|kein(?:e[mnrs]?)?|niet|geen|nooit"
    r"|pas|jamais|aucune?|ne|non(?!-)|nunca|não|nao|inte|ikke|ei|nem|nu|değil|не|нет|никогда|δεν|μην"
    r"|לא|אל|لا|لم|لن|ليس|nahi|tidak|jangan|bukan|không|đừng|안)\b|\bn['’]"
    r"|[不没沒别別勿]|ない|ません|않|지 ?마|ไม่|อย่า|नहीं|(?<!\S)मत(?!\S)"
)
_CLAUSE_END = re.compile(r"[.,;:?!。，；？！、،؟\n]|(?=\b(?:and|but)\b)")
_FEWEST_EXAMPLES = 30
_FEWEST_USES = 2
_PRIOR = 0.2
"""The chance that a term is negated, before any example has had it."""
_NEUTRAL = -math.log(_PRIOR)
_LEAST_SHORT = 0.25
_MOST_EXAMPLES, _MOST_WORDS = 20_000, 10_000
_NEGATION_SHARE, _WORD_SHARE = 0.48, 0.12
"""The examples that each check may doubt, as a part of `out_of_scope.share`."""

Count: TypeAlias = Callable[[str], int]


@dataclass(frozen=True)
class NoveltySettings(Settings):
    FILE = "novelty.settings.json"
    featuriser: Featuriser = terms.TermSettings.featuriser
    negation: re.Pattern[str] = _NEGATION
    clause_end: re.Pattern[str] = _CLAUSE_END
    characters: int = 200
    """A longer message is not checked. It has new words as a rule, and one word seldom turns it round."""
    stem: int = 5
    scope: int = 3
    """The words on each side of a negation that are counted with it."""
    negation_weights: tuple[float, ...] = (0.2, 0.3, 0.6, 0.2, 0.5, 1.2)
    """Of the signs in `Novelty._negations`."""
    similarity_weight: float = 11.0
    typo_likeness: float = 0.75
    negation_limit: float = 4.0
    word_limit: float = -3.5
    """A score above its limit casts doubt. A fit raises these where too many examples would pass them."""


SETTINGS = NoveltySettings()


@dataclass(frozen=True, slots=True)
class _Wording:
    """A text's words without its negations, and for each negation the terms that it touches."""

    words: list[str]
    stems: list[str]
    negations: list[tuple[list[str], list[str], list[str]]]
    """The stems that are negated, their pairs, and the stems before them."""

    @classmethod
    def read(cls, text: str, settings: NoveltySettings) -> Self:
        text, split, scope = text[: settings.characters].casefold(), settings.featuriser.words, settings.scope
        if not settings.negation.search(text):
            return cls(plain := split(text), [word[: settings.stem] for word in plain], [])
        words: list[str] = []
        spans = []
        for clause in settings.clause_end.split(text):
            start, places = len(words), []
            for part in settings.negation.split(clause):
                places.append(len(words))
                words += split(part)
            # In many languages a negation ends its clause, and turns round what came before it.
            spans += [
                (start, at if at < len(words) else max(at - scope, start), len(words)) for at in places[1:]
            ]
        stems = [word[: settings.stem] for word in words]
        negations = [
            (stems[at:end][:scope], _pairs(stems[at:end][: scope + 1]), stems[start:at][-scope:])
            for start, at, end in spans
            if at < end
        ]
        return cls(words, stems, negations)

    def terms(self) -> set[str]:
        """What is counted. Every text has the empty term.

        A mark says that a term is negated (-), stands before a negation (<), or shares a text with one (~).
        """
        found = {"", *self.stems, *_pairs(self.stems)}
        for negated, pairs, before in self.negations:
            found.update(["-" + it for it in negated + pairs], ["<" + it for it in before])
            found.update(["~" + it for it in self.stems])
        return found


@dataclass(frozen=True)
class Novelty:
    settings: NoveltySettings
    counts: Sequence[Mapping[str, int]]
    """For each label, how many of its distinct examples have each term. The last is for all labels."""
    vocabularies: Sequence[Sequence[str]]
    """Each label's words."""
    rows: Mapping[str, int]
    vectors: Array
    fitted: Mapping[str, int] = field(default_factory=dict)
    """In a fit, each example's label, so that it can be scored as if it had not been counted."""

    @classmethod
    def fit(cls, encoder: Encoder, entries: Entries, share: float, progress: Progress) -> Self | None:
        """None where the examples are too few or mostly long, or no `share` of them may be held back."""
        settings = replace(SETTINGS, featuriser=terms.SETTINGS.featuriser)
        examples = np.random.default_rng(0).permutation(np.flatnonzero(entries.group >= 0))[:_MOST_EXAMPLES]
        fitted = {entries.texts[at]: int(entries.label[at]) for at in examples}
        distinct = {entries.group[at]: entries.texts[at] for at in examples}.values()
        short = [text for text in distinct if len(text) <= settings.characters]
        if not share or len(short) < max(_FEWEST_EXAMPLES, _LEAST_SHORT * len(distinct)):
            return None
        progress.start("Counting each label's wordings")
        wordings = {text: _Wording.read(text, settings) for text in fitted}
        counts, words = _count(entries, examples, wordings)
        every = Counter(word for own in words for word in own)
        rows = {word: row for row, (word, _) in enumerate(every.most_common(_MOST_WORDS))}
        vectors = encoder.encode(list(rows) or [""]).vectors.astype(np.float16)
        vocabularies = [[word for word in own if word in rows] for own in words]
        model = cls(settings, counts, vocabularies, rows, vectors, fitted)
        negation, word = np.array([model.scores(text, fitted[text], encoder) for text in short]).T

        def limit(scores: Array, part: float, least: float) -> float:
            return max(float(np.quantile(scores, 1 - part * share, method="higher")), least)

        settings = replace(
            settings,
            negation_limit=limit(negation, _NEGATION_SHARE, settings.negation_limit),
            word_limit=limit(word, _WORD_SHARE, settings.word_limit),
        )
        return replace(model, settings=settings)

    def save(self, folder: Path) -> None:
        self.settings.save(folder)
        tables = {"counts": self.counts, "vocabularies": self.vocabularies, "rows": self.rows}
        (folder / "novelty.json").write_text(json.dumps(tables), encoding="utf-8")
        np.savez(folder / "novelty.npz", vectors=self.vectors)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (folder / "novelty.json").exists():
            return None
        tables = json.loads((folder / "novelty.json").read_bytes())
        with np.load(folder / "novelty.npz") as stored:
            return cls(NoveltySettings.load(folder), vectors=stored["vectors"], **tables)

    def doubts(self, text: str, label: int, encoder: Encoder) -> bool:
        if len(text) > self.settings.characters:
            return False
        negation, word = self.scores(text, label, encoder)
        return negation > self.settings.negation_limit or word > self.settings.word_limit

    def scores(self, text: str, label: int, encoder: Encoder) -> tuple[float, float]:
        """Of the text's strangest negation, and of its strangest word, as a message of this label."""
        wording = _Wording.read(text, self.settings)
        own = wording.terms() if text in self.fitted else ()
        in_label = _without(self.counts[label], own if self.fitted.get(text) == label else ())
        if not in_label(""):
            return -math.inf, -math.inf
        negations = self._negations(wording, in_label, _without(self.counts[-1], own))
        words = self._words(wording, in_label, self.vocabularies[label], encoder)
        return max(negations, default=-math.inf), max(words, default=-math.inf)

    def _negations(self, wording: _Wording, in_label: Count, in_all: Count) -> Iterator[float]:
        """High where the label's examples often have these terms, and never with a negation."""

        def surprise(mark: str, term: str) -> float:
            usual = (in_all(mark + term) + _PRIOR) / (in_all(term) + 1)
            return -math.log((in_label(mark + term) + usual) / (in_label(term) + 1))

        def telling(stem: str) -> float:
            """Near 1 for a word that all of this label's examples have, and no others."""
            return in_label(stem) / math.sqrt((in_all(stem) + 1) * in_label(""))

        for negated, pairs, before in wording.negations:
            key = max(negated, key=telling)
            signs = (
                surprise("-", negated[0]),
                fmean(surprise("-", it) for it in negated),
                telling(key) * (math.log((in_label(key) + 1) / (in_label("-" + key) + _PRIOR)) - _NEUTRAL),
                sum(surprise("-", it) - _NEUTRAL for it in pairs),
                fmean(surprise("<", it) for it in before) if before else _NEUTRAL,
                # One word such as "yet", which comes with a negation as a rule, explains it.
                min(surprise("~", it) for it in wording.stems),
            )
            yield sum(weight * it for weight, it in zip(self.settings.negation_weights, signs, strict=True))

    def _words(
        self, wording: _Wording, in_label: Count, vocabulary: Sequence[str], encoder: Encoder
    ) -> Iterator[float]:
        """High for a new word that breaks into a usual phrase, and means nothing like the label's words."""
        settings, stems = self.settings, wording.stems
        for before, stem, after, word in zip(stems, stems[1:], stems[2:], wording.words[1:], strict=False):
            if (
                in_label(stem)
                or not word.isalpha()
                or (usual := in_label(f"{before} {after}")) < _FEWEST_USES
            ):
                continue
            known = [it for it in vocabulary if in_label(it[: settings.stem]) > 0]
            vectors = self.vectors[[self.rows[it] for it in known]].astype(np.float32)
            vector = self.vectors[self.rows[word]] if word in self.rows else encoder.encode([word]).vectors[0]
            nearest = float(rescale(vectors @ vector, encoder.baseline).max(initial=0))
            score = math.log(usual) - settings.similarity_weight * nearest
            if score > settings.word_limit and not get_close_matches(word, known, 1, settings.typo_likeness):
                yield score


def _count(
    entries: Entries, examples: Array, wordings: Mapping[str, _Wording]
) -> tuple[list[Counter[str]], list[list[str]]]:
    """Each label's terms, with a group of copies counted once, and then those of all. Also each label's words."""
    groups: dict[tuple[int, int], list[_Wording]] = {}
    for at in examples:
        groups.setdefault((entries.label[at], entries.group[at]), []).append(wordings[entries.texts[at]])
    counts: list[Counter[str]] = [Counter() for _ in range(entries.labels + 1)]
    words: list[set[str]] = [set() for _ in range(entries.labels)]
    for (label, _), copies in groups.items():
        found = sorted(set().union(*(it.terms() for it in copies)))
        counts[label].update(found)
        counts[-1].update(found)
        words[label].update(word for it in copies for word in it.words if word.isalpha())
    return counts, list(map(sorted, words))


def _pairs(stems: Sequence[str]) -> list[str]:
    return list(map(" ".join, pairwise(stems)))


def _without(counts: Mapping[str, int], own: Collection[str]) -> Count:
    if not own:
        return lambda term: counts.get(term, 0)
    return lambda term: max(counts.get(term, 0) - (term in own), 0)
