"""Texts of any length in, unit vectors out."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from triage_router.policies.base.errors import ModelError
from triage_router.policies.base.files import copy_folder
from triage_router.policies.base.progress import SILENT, Progress
from triage_router.policies.proof.calibration import Array
from triage_router.shortlist.encoder.external import TEXTS_A_CALL, embedder, is_external
from triage_router.shortlist.encoder.runners import (
    GraphRunner,
    Runner,
    TorchRunner,
    Window,
    load_sentence_transformer,
)

PROBES = (
    "Where is the parcel that I ordered last week?",
    "ERROR 0x80070005: access denied!!!",
    "Bitte kündigen Sie meinen Vertrag zum 31. März.",
    "no",
    "The meeting was moved again, so I could not ask anyone about the second invoice. " * 6,
)
# Rounding differs a little between processors. Overflow, or another model, costs far more than this.
PROBE_AGREEMENT = 0.995
_CHUNK = 1024


@dataclass(frozen=True, slots=True)
class Card:
    """What an encoder folder holds, as encoder.json."""

    name: str
    revision: str | None
    prefix: str
    window: int
    pooling: str | None
    """How the int8 graph's token vectors are joined, or None where sentence-transformers runs the model."""
    probes: list[list[float]]


@dataclass(frozen=True, slots=True)
class Encoded:
    layers: Array
    """For each text its embedding, and then its mean in the middle layer where the graph gives that."""
    unknown: Array
    """For each text, the share of its characters that the encoder has no token for."""

    @property
    def vectors(self) -> Array:
        return self.layers[:, 0]


class Encoder:
    def __init__(self, folder: Path, card: Card, runner: Runner) -> None:
        from tokenizers import Tokenizer

        self.card = card
        self._folder = folder
        self._runner = runner
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True
        self._unknown = {self._tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}
        framed = self._tokenizer.encode("a")
        inside = [place for place, special in enumerate(framed.special_tokens_mask) if not special]
        prefix = self._tokenizer.encode(card.prefix.strip(), add_special_tokens=False).ids
        self._before: list[int] = framed.ids[: inside[0]] + prefix
        self._after: list[int] = framed.ids[inside[-1] + 1 :]
        self._room = max(card.window - len(self._before) - len(self._after), 1)

    @classmethod
    def load(cls, folder: Path) -> "Encoder":
        card = Card(**json.loads((folder / "encoder.json").read_text(encoding="utf-8")))
        encoder = ExternalEncoder(folder, card) if is_external(card.name) else cls._open(folder, card)
        agreement = encoder.agreement(np.array(card.probes))
        if not agreement >= PROBE_AGREEMENT:
            raise ModelError(
                f'The encoder "{card.name}" does not give the vectors that it gave in the fit '
                f"(similarity {agreement:.3f}, expected at least {PROBE_AGREEMENT}). It has changed, "
                "or this processor computes it differently. Fit the router again on this machine."
            )
        return encoder

    @classmethod
    def _open(cls, folder: Path, card: Card) -> "Encoder":
        model = None if card.pooling else load_sentence_transformer(str(folder / "model"))
        try:
            runner = GraphRunner(folder / "model.onnx", card.pooling) if card.pooling else TorchRunner(model)
            return cls(folder, card, runner)
        # ONNX Runtime and the tokenizer both report a bad file with a bare Exception.
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise ModelError(f"The encoder in {folder} is damaged: {cause}\nFit the router again.") from error

    @cached_property
    def baseline(self) -> float:
        """The cosine of unrelated texts."""
        probes = np.array(self.card.probes)
        return max(float((probes @ probes.T)[np.triu_indices(len(probes), 1)].mean()), 0.0)

    def save(self, folder: Path) -> None:
        if folder != self._folder:
            copy_folder(self._folder, folder)

    def write_card(self) -> None:
        probes = self.encode(PROBES).vectors.astype(float).round(6).tolist()
        card = json.dumps({**asdict(self.card), "probes": probes})
        (self._folder / "encoder.json").write_text(card, encoding="utf-8")

    def agreement(self, expected: Array) -> float:
        """The least similarity between this encoder's probe vectors and `expected`."""
        found = self.encode(PROBES).vectors
        return float((found * expected).sum(axis=1).min()) if found.shape == expected.shape else 0.0

    def encode(self, texts: Sequence[str], progress: Progress = SILENT) -> Encoded:
        """A text longer than the encoder's window is the mean of its windows, weighted by their lengths."""
        vectors, unknown = [], []
        for start in range(0, len(texts), _CHUNK):
            split = [self.split(text) for text in texts[start : start + _CHUNK]]
            windows = [window for parts, _ in split for window in parts]
            lengths = np.array([[[len(window.ids)]] for window in windows], np.float32)
            firsts = np.cumsum([0] + [len(parts) for parts, _ in split[:-1]])
            vectors.append(unit(np.add.reduceat(unit(self._runner.run(windows)) * lengths, firsts)))
            unknown += [share for _, share in split]
            progress.advance(len(split))
        return Encoded(np.vstack(vectors), np.array(unknown))

    def words(self) -> list[str]:
        """The tokenizer's whole words, in its own order, which has the commonest first."""
        tokens = sorted(self._tokenizer.get_vocab().items(), key=lambda it: it[1])
        starts = [token[1:] for token, _ in tokens if token[0] in "▁Ġ"]
        pieces = starts if len(starts) > len(tokens) / 10 else [token for token, _ in tokens]
        return list(dict.fromkeys(piece.lower() for piece in pieces if piece.isalpha()))

    def opening(self, text: str) -> str:
        """As much of the text as fits one window."""
        spans = self._tokenizer.encode(text, add_special_tokens=False).offsets
        return text[: spans[self._room][0]].rstrip() if len(spans) > self._room else text

    def windows(self, text: str) -> list[Window]:
        return self.split(text)[0]

    def split(self, text: str) -> tuple[list[Window], float]:
        """The text's windows, and the share of its characters that the encoder has no token for."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        ids, spans = encoding.ids, encoding.offsets
        if not ids:
            return [Window(self.card.prefix + text, self._before + self._after)], 1.0
        unknown = 0.0
        if not self._unknown.isdisjoint(ids):
            lost = sum(
                end - at for token, (at, end) in zip(ids, spans, strict=True) if token in self._unknown
            )
            unknown = lost / max(sum(end - at for at, end in spans), 1)
        # Equal windows, so that the last one is not a few words without context.
        size = -(-len(ids) // -(-len(ids) // self._room))
        return [
            Window(
                self.card.prefix + text[spans[at][0] : spans[min(at + size, len(ids)) - 1][1]],
                self._before + ids[at : at + size] + self._after,
            )
            for at in range(0, len(ids), size)
        ], unknown


class ExternalEncoder(Encoder):
    """A function or an endpoint. It has no tokenizer here, so every script counts as readable."""

    def __init__(self, folder: Path, card: Card) -> None:
        self.card, self._folder, self._embed = card, folder, embedder(card.name)

    def encode(self, texts: Sequence[str], progress: Progress = SILENT) -> Encoded:
        vectors = []
        for start in range(0, len(texts), TEXTS_A_CALL):
            vectors.append(self._embed([self.card.prefix + it for it in texts[start : start + TEXTS_A_CALL]]))
            progress.advance(len(vectors[-1]))
        return Encoded(unit(np.vstack(vectors))[:, None], np.zeros(len(texts)))

    def words(self) -> list[str]:
        return []

    def opening(self, text: str) -> str:
        return text

    def split(self, text: str) -> tuple[list[Window], float]:
        return [Window(text, [])], 0.0


def rescale(cosines: Array, baseline: float) -> Array:
    """Puts unrelated texts, whose cosine is `baseline`, near 0 and keeps equal ones at 1. It works in place.

    Unrelated texts have a cosine near 0.05 on MiniLM and near 0.75 on E5. On this scale one kernel
    width and one set of default weights suit both.
    """
    cosines -= baseline
    cosines /= 1 - baseline
    return cosines


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))
