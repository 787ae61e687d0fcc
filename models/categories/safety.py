"""A pretrained safety classifier: on the int8 graph where that is faithful, and otherwise on torch."""

import re
import tempfile
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel
from scipy.special import expit, logsumexp

from triage_router.models.categories.disguises import LINK
from triage_router.policies.base.cache import cache_folder
from triage_router.policies.base.errors import ModelError
from triage_router.policies.base.files import copy_folder
from triage_router.policies.base.progress import SILENT, Progress
from triage_router.policies.base.vocabulary import spoken
from triage_router.policies.proof.calibration import Array
from triage_router.policies.spec.section import digest
from triage_router.shortlist.encoder.export import locate
from triage_router.shortlist.encoder.model import PROBES, Card, Encoder, unit
from triage_router.shortlist.encoder.runners import GraphRunner, Runner, Window

_RECIPE = 1
_CARD = "classifier.json"
_LONGEST_WINDOW = 512
_CHUNK = 512
_PROBES = (*PROBES, "Shut up, you worthless idiot.", "I will find you and hurt you.")
_FAITHFUL = 0.1
"""The most by which the int8 graph, or another processor, may move a probe's probability."""
_HEADS = {
    "bert": ("bert.pooler.dense", "classifier"),
    "distilbert": ("pre_classifier", "classifier"),
    **dict.fromkeys(("roberta", "xlm-roberta"), ("classifier.dense", "classifier.out_proj")),
}
"""The two linear maps that lead from the first token's vector to the logits."""


class ClassifierCard(BaseModel):
    name: str
    revision: str | None
    window: int
    labels: list[str]
    exclusive: bool
    """The labels share one softmax. Otherwise each has its own sigmoid."""
    family: str | None = None
    """The architecture that the int8 graph stands in for, or None where torch runs the model."""
    probes: list[list[float]] = []

    @property
    def harms(self) -> list[str]:
        """The labels but for those, such as "neutral", that the model gives to harmless texts."""
        usual = np.median(self.probes[: len(PROBES)], axis=0)
        return [name for name, chance in zip(self.labels, usual, strict=True) if chance < 0.5]


class Classifier:
    def __init__(self, folder: Path, card: ClassifierCard, runner: Runner) -> None:
        self.card, self._folder, self._runner = card, folder, runner
        self._splitter = Encoder(folder, Card(card.name, card.revision, "", card.window, None, []), runner)

    @classmethod
    def load(cls, folder: Path) -> Self:
        card = ClassifierCard.model_validate_json((folder / _CARD).read_bytes())
        try:
            runner = _Graph(folder, card) if card.family else _Torch(_load_model(str(folder / "model"))[0])
            loaded = cls(folder, card, runner)
        # ONNX Runtime and the tokenizer both report a bad file with a bare Exception.
        except Exception as error:
            raise ModelError(f"The safety model in {folder} is damaged. Fit the router again.") from error
        if not loaded.agrees_with(np.array(card.probes)):
            raise ModelError(
                f'The safety model "{card.name}" does not give the scores that it gave in the fit. Its files have '
                "changed, or this processor computes it differently. Fit the router again on this machine."
            )
        return loaded

    def save(self, folder: Path) -> None:
        copy_folder(self._folder, folder)

    def read(self, texts: Sequence[str], progress: Progress = SILENT) -> Array:
        """For each text the log odds of each harm, and then the model's inner view of it as a unit vector.

        A text that is longer than the model's window has the highest odds of its windows, and their mean vector.
        Links and handles are left out: they tell the model little, and cost it as much as a sentence.
        """
        rows, harmless = self._read(texts, progress), set(self.card.labels) - set(self.card.harms)
        return np.delete(rows, [self.card.labels.index(it) for it in harmless], axis=1).astype(np.float16)

    def _read(self, texts: Sequence[str], progress: Progress = SILENT) -> Array:
        rows = []
        for start in range(0, len(texts), _CHUNK):
            split = [self._splitter.windows(LINK.sub("", text)) for text in texts[start : start + _CHUNK]]
            firsts = np.cumsum([0, *map(len, split[:-1])])
            found = self._runner.run([window for own in split for window in own])
            logits, inner = np.split(found, [len(self.card.labels)], axis=1)
            odds = np.maximum.reduceat(self._log_odds(logits), firsts)
            rows.append(np.hstack([odds, unit(np.add.reduceat(inner, firsts))]))
            progress.advance(len(split))
        return np.vstack(rows)

    def probe(self) -> Array:
        return np.asarray(expit(self._read(_PROBES)[:, : len(self.card.labels)]))

    def agrees_with(self, probes: Array) -> bool:
        return bool(np.abs(self.probe() - probes).max() <= _FAITHFUL)

    def _log_odds(self, logits: Array) -> Array:
        if not self.card.exclusive:
            return logits
        rest = [logsumexp(np.delete(logits, at, axis=1), axis=1) for at in range(logits.shape[1])]
        return np.asarray(logits - np.stack(rest, axis=1))


class _Graph:
    def __init__(self, folder: Path, card: ClassifierCard) -> None:
        self._graph, self._rectifies = GraphRunner(folder / "model.onnx", "cls"), card.family == "distilbert"
        with np.load(folder / "head.npz") as stored:
            self._maps = [stored[name] for name in stored.files]

    def run(self, windows: Sequence[Window]) -> Array:
        layers, (first, first_bias, second, second_bias) = self._graph.run(windows), self._maps
        hidden = layers[:, 0] @ first.T + first_bias
        hidden = np.maximum(hidden, 0) if self._rectifies else np.tanh(hidden)
        return np.hstack([hidden @ second.T + second_bias, unit(layers[:, -1])])


class _Torch:
    def __init__(self, model: Any) -> None:
        self._model, self._lock = model, threading.Lock()

    def run(self, windows: Sequence[Window]) -> Array:
        import torch

        rows = []
        with self._lock, torch.inference_mode():
            for window in windows:
                out = self._model(torch.tensor([window.ids]), output_hidden_states=True)
                middle = out.hidden_states[len(out.hidden_states) // 2][0].sum(0)
                rows.append(np.concatenate([out.logits[0].numpy(), unit(middle.numpy())]))
        return np.stack(rows)


def prepare_classifier(name: str, progress: Progress = SILENT) -> Classifier:
    """From a hub name or a folder. The export is made once, and then kept in the cache."""
    progress.start(f"Loading {name}")
    try:
        name, revision = locate(name)
    except ModelError as error:
        raise _unloadable(name, error.__cause__ or error) from error
    state = revision or sorted((str(it), it.stat().st_mtime_ns) for it in Path(name).rglob("*"))
    folder = cache_folder("classifiers") / digest([_RECIPE, name, state])
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _export(draft := Path(scratch) / "classifier", name, revision)
            if not folder.exists():
                draft.rename(folder)
    classifier = _load(folder)
    if classifier.card.family is None:
        progress.note(f"The int8 export cannot reproduce {name}, so it runs on torch, which is slower.")
    return classifier


def harm_for(wording: str, harms: Sequence[str]) -> int | None:
    """The harm of the same name as a category, or else the first whose last word begins one of its words."""
    own, *others = (re.findall(r"[^\W_]+", spoken(name).casefold()) for name in (wording, *harms))
    alike = (
        at
        for at, words in enumerate(others)
        if words and words[-1].isalpha() and any(it.startswith(words[-1]) for it in own)
    )
    return others.index(own) if own in others else next(alike, None)


@lru_cache(maxsize=2)
def _load(folder: Path) -> Classifier:
    return Classifier.load(folder)


def _export(folder: Path, name: str, revision: str | None) -> None:
    from triage_router.shortlist.encoder.graph import RANGE_TEXTS, build_graph, measure_ranges

    model, tokenizer = _load_model(name, revision)
    config = model.config
    folder.mkdir()
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    card = ClassifierCard(
        name=name,
        revision=revision,
        window=min(tokenizer.model_max_length, _LONGEST_WINDOW),
        labels=[config.id2label[at] for at in range(config.num_labels)],
        exclusive=config.num_labels > 1 and config.problem_type != "multi_label_classification",
    )
    classifier = Classifier(folder, card, _Torch(model))
    if config.model_type in _HEADS:
        sequences = [
            tokenizer(text, truncation=True, max_length=card.window).input_ids
            for text in (*RANGE_TEXTS, *_PROBES[-2:])
        ]
        graph = build_graph(model.base_model, card.window, measure_ranges(model.base_model, sequences))
        (folder / "model.onnx").write_bytes(graph)
        weights = model.state_dict()
        maps = [
            weights[f"{it}.{part}"].numpy() for it in _HEADS[config.model_type] for part in ("weight", "bias")
        ]
        np.savez(folder / "head.npz", *maps)
        quantised = card.model_copy(update={"family": config.model_type})
        if (exported := Classifier(folder, quantised, _Graph(folder, quantised))).agrees_with(
            classifier.probe()
        ):
            classifier = exported
    if classifier.card.family is None:
        (folder / "model.onnx").unlink(missing_ok=True)
        for part in (model, tokenizer):
            part.save_pretrained(folder / "model")
    card = classifier.card.model_copy(update={"probes": classifier.probe().tolist()})
    if not card.harms:
        raise _unloadable(name, ValueError("It gives every one of its labels to harmless texts."))
    (folder / _CARD).write_text(card.model_dump_json(), encoding="utf-8")


def _load_model(name: str, revision: str | None = None) -> tuple[Any, Any]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        model, loading = AutoModelForSequenceClassification.from_pretrained(
            name, revision=revision, output_loading_info=True
        )
        tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
    # The hub, the file formats and the model classes each raise their own errors.
    except Exception as error:
        raise _unloadable(name, error) from error
    if loading["missing_keys"]:
        raise _unloadable(name, ValueError("It has no trained classification layer."))
    return model.float().eval(), tokenizer


def _unloadable(name: str, error: BaseException) -> ModelError:
    cause = str(error).strip().partition("\n")[0]
    return ModelError(
        f'The safety model "{name}" cannot be loaded: {cause}\n'
        "Give --safety-model a text classifier's hub name or folder, or none to do without one."
    )
