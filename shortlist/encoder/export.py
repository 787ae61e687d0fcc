"""From a hub name or a folder to an encoder folder, made once and then kept in the cache."""

import re
import shutil
import tempfile
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from triage_router.policies.base.cache import cache_folder
from triage_router.policies.base.errors import ModelError
from triage_router.policies.base.progress import SILENT, Progress
from triage_router.policies.spec.section import digest
from triage_router.shortlist.encoder.external import is_external
from triage_router.shortlist.encoder.model import PROBES, Card, Encoder, ExternalEncoder
from triage_router.shortlist.encoder.runners import (
    GraphRunner,
    TorchRunner,
    load_sentence_transformer,
    unloadable,
)

_RECIPE = 3
# Quantising costs about 0.005 of similarity. A model that the graph does not describe loses far more.
_FAITHFUL = 0.95
_LONGEST_WINDOW = 512
# The E5 family needs this prefix, and says so only in its model cards.
_E5 = re.compile(r"(^|[/_-])e5-(small|base|large)(?!.*instruct)", re.IGNORECASE)


def prepare_encoder(
    name: str, prefix: str | None = None, runtime: str = "auto", progress: Progress = SILENT
) -> Encoder:
    """With `runtime` auto: sentence-transformers where there is a CUDA GPU, else the int8 graph.

    The encoder's card records which of the two runs it, so a router is always served as it was fitted.
    """
    if is_external(name):
        folder = cache_folder("encoders") / digest([name, prefix])
        folder.mkdir(exist_ok=True)
        ExternalEncoder(folder, Card(name, None, prefix or "", 0, None, [])).write_card()
        return Encoder.load(folder)
    quantise = runtime == "int8" or (runtime == "auto" and not has_gpu())
    name, revision = locate(name)
    state = revision or sorted(
        (str(file), file.stat().st_mtime_ns) for file in Path(name).rglob("*") if file.is_file()
    )
    folder = cache_folder("encoders") / digest([_RECIPE, name, state, prefix, quantise])
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch) / "encoder"
            draft.mkdir()
            model = load_sentence_transformer(name, revision, "cpu" if quantise else None)
            finish_encoder(
                draft, model, draft_encoder(draft, model, name, revision, prefix), quantise=quantise
            )
            if not folder.exists():
                draft.rename(folder)
    try:
        encoder = _load(folder)
    except ModelError:
        # The cache was filled on a processor that computes differently, so the next fit starts afresh.
        shutil.rmtree(folder)
        raise
    if quantise and encoder.card.pooling is None:
        progress.note(f"The int8 export cannot reproduce {name}, so it runs on torch, which is slower.")
    elif runtime == "auto" and not quantise:
        progress.note(
            f"This machine has a GPU, so {name} runs on torch, here and wherever the router is served. "
            "To serve it on a CPU, fit with `runtime: int8`."
        )
    return encoder


@lru_cache(maxsize=4)
def _load(folder: Path) -> Encoder:
    return Encoder.load(folder)


def has_gpu() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    import torch

    return torch.cuda.is_available()


def locate(name: str) -> tuple[str, str | None]:
    """The full hub name and its current revision, or a folder's full path and None."""
    local = Path(name).expanduser()
    return (str(local.resolve()), None) if local.is_dir() else _on_hub(name)


@lru_cache
def _on_hub(name: str) -> tuple[str, str]:
    from huggingface_hub import hf_hub_download

    spellings = [name] if "/" in name else [f"sentence-transformers/{name}", name]
    failure = Exception()
    for spelling in spellings:
        for file in ("config.json", "modules.json"):
            try:
                return spelling, Path(hf_hub_download(spelling, file)).parent.name
            # The hub client's errors share no base class with those of its transport.
            except Exception as error:
                failure = error
    raise unloadable(name, failure) from failure


def draft_encoder(
    folder: Path,
    model: Any,
    name: str,
    revision: str | None,
    prefix: str | None,
    window: int = _LONGEST_WINDOW,
) -> Encoder:
    """It runs `model` on torch. Its folder is not whole until `finish_encoder`."""
    tokenizer = getattr(model.tokenizer, "backend_tokenizer", model.tokenizer)
    if not hasattr(tokenizer, "save"):
        raise ModelError(f'The encoder "{name}" has no fast tokenizer (tokenizer.json). Choose another.')
    tokenizer.save(str(folder / "tokenizer.json"))
    window = int(min(model.max_seq_length or window, window))
    card = Card(name, revision, _own_prefix(model, name) if prefix is None else prefix, window, None, [])
    return Encoder(folder, card, TorchRunner(model))


def finish_encoder(folder: Path, model: Any, encoder: Encoder, *, quantise: bool) -> None:
    """Writes the model as it is now: as the int8 graph where that is wanted and faithful, or else for torch."""
    from triage_router.shortlist.encoder.graph import RANGE_TEXTS, build_graph, measure_ranges

    if quantise and (pooling := graph_pooling(model)):
        graph = folder / "model.onnx"
        inner = model[0].auto_model
        ranges = measure_ranges(inner, [it.ids for text in RANGE_TEXTS for it in encoder.windows(text)])
        graph.write_bytes(build_graph(inner, encoder.card.window, ranges))
        exported = Encoder(folder, replace(encoder.card, pooling=pooling), GraphRunner(graph, pooling))
        if exported.agreement(encoder.encode(PROBES).vectors) >= _FAITHFUL:
            encoder = exported
        else:
            graph.unlink()
    if encoder.card.pooling is None:
        model.save(str(folder / "model"), create_model_card=False)
    encoder.write_card()


def _own_prefix(model: Any, name: str) -> str:
    """Messages are compared with messages, so both sides get the one prefix that suits that."""
    for key in ("classification", "Classification", model.default_prompt_name, "query"):
        if model.prompts.get(key):
            return str(model.prompts[key])
    return "query: " if _E5.search(name) else ""


def graph_pooling(model: Any) -> str | None:
    """How the model joins its token vectors, or None if the graph cannot stand in for it."""
    from triage_router.shortlist.encoder.graph import supports

    modules = [type(module).__name__ for module in model]
    if modules[:2] != ["Transformer", "Pooling"] or modules[2:] not in ([], ["Normalize"]):
        return None
    plain = model[1].pooling_mode in ("mean", "cls") and model[1].include_prompt
    # Protocol buffers, and so one ONNX file, end at 2 GB.
    small = sum(weight.numel() for weight in model.parameters()) < 1.5e9
    return str(model[1].pooling_mode) if plain and small and supports(model[0].auto_model) else None
