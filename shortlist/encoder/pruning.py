"""Makes an encoder smaller for one user's messages, with no training.

Layer by layer, the attention heads and feed-forward units that those messages need least are removed, and the
rest are refitted by least squares to give what the whole model gave. This is the Optimal Brain Surgeon rule
(Hassibi and Stork 1993), applied to each layer alone.
"""

import copy
import random
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from triage_router.policies.base.progress import Progress
from triage_router.shortlist.encoder.export import draft_encoder, finish_encoder
from triage_router.shortlist.encoder.model import Encoder
from triage_router.shortlist.encoder.runners import load_sentence_transformer

FEWEST_EXAMPLES = 4000
"""With fewer, the router leans on what the encoder knows of texts that are unlike them."""
HEADS_KEPT, UNITS_KEPT = 2 / 3, 1 / 3
LEAST_AGREEMENT = 0.92
_TOKENS, _CHECKED = 16_000, 200
_OTHER_TEXTS, _OTHER_WORDS, _COMMON_WORDS = 100, 12, 8000
_RIDGE = 0.02
_UNITS_A_STEP = 128


def prune(whole: Encoder, examples: Sequence[str], folder: Path, progress: Progress) -> Encoder:
    """The smaller encoder, written to `folder`. It is `whole` itself where that cannot be matched closely."""
    card, chance, texts = whole.card, random.Random(0), sorted(set(examples))
    if card.pooling is None or len(texts) < FEWEST_EXAMPLES:
        return whole
    model = load_sentence_transformer(card.name, card.revision, "cpu")
    if model[0].auto_model.config.model_type not in ("bert", "roberta", "xlm-roberta"):
        return whole
    chance.shuffle(texts)
    # Random words keep some of what it knows about other topics, which the out-of-scope gates rely on.
    words = whole.words()[:_COMMON_WORDS]
    others = [" ".join(chance.choices(words, k=_OTHER_WORDS)) for _ in range(_OTHER_TEXTS)]
    sequences, tokens = [], 0
    for text in (*others, *texts[_CHECKED:]):
        sequences.append(whole.windows(text)[0].ids)
        if (tokens := tokens + len(sequences[-1])) > _TOKENS:
            break
    progress.start("Pruning the encoder", model[0].auto_model.config.num_hidden_layers)
    _prune_layers(model[0].auto_model, sequences, progress)
    folder.mkdir(parents=True)
    finish_encoder(
        folder, model, draft_encoder(folder, model, card.name, card.revision, card.prefix), quantise=True
    )
    if (folder / "model.onnx").exists():
        pruned = Encoder.load(folder)
        agreement = np.vecdot(*(it.encode(texts[:_CHECKED]).vectors for it in (whole, pruned))).mean()
        if agreement >= LEAST_AGREEMENT:
            return pruned
    shutil.rmtree(folder)
    progress.note("These messages need the whole encoder, so it is not pruned.")
    return whole


def _prune_layers(model: Any, sequences: Sequence[list[int]], progress: Progress) -> None:
    import torch

    by_length: dict[int, list[list[int]]] = {}
    for ids in sequences:
        by_length.setdefault(len(ids), []).append(ids)
    shapes = [(len(batch), length) for length, batch in by_length.items()]

    def attend(layer: Any, hidden: Any) -> Any:
        parts = zip(hidden.split([texts * length for texts, length in shapes]), shapes, strict=True)
        return torch.cat(
            [layer.attention.self(part.view(*shape, -1))[0].flatten(0, 1) for part, shape in parts]
        )

    with torch.no_grad():
        ours = theirs = torch.cat(
            [model.embeddings(torch.tensor(it)).flatten(0, 1) for it in by_length.values()]
        )
        for layer in model.encoder.layer:
            before, attention = copy.deepcopy(layer), layer.attention.self
            wanted = before.attention.output.dense(attend(before, theirs)) + theirs
            theirs, attended = before.attention.output.LayerNorm(wanted), attend(layer, ours)
            size = attention.attention_head_size
            kept = _refit(layer.attention.output, attended, ours, wanted, size, 1, HEADS_KEPT)
            _keep_outputs(kept, attention.query, attention.key, attention.value)
            ours = layer.attention.output(attended[:, kept], ours)

            wanted = before.output.dense(before.intermediate(theirs)) + theirs
            theirs, widened = before.output.LayerNorm(wanted), layer.intermediate(ours)
            kept = _refit(layer.output, widened, ours, wanted, 1, _UNITS_A_STEP, UNITS_KEPT)
            _keep_outputs(kept, layer.intermediate.dense)
            ours = layer.output(widened[:, kept], ours)
            progress.advance(1)
    model.config.num_attention_heads = len(attention.query.bias) // size


def _keep_outputs(kept: Any, *maps: Any) -> None:
    for each in maps:
        each.weight.data, each.bias.data = each.weight[kept], each.bias[kept]


def _refit(output: Any, inputs: Any, skipped: Any, wanted: Any, size: int, step: int, share: float) -> Any:
    """Fits `output.dense` on a `share` of its inputs, to give `wanted` with `skipped` added. Returns those inputs.

    They go in groups of `size`, and `step` groups at a time.
    """
    import torch

    # The norm that follows divides each token by its spread, and its error with it.
    weights = 1 / wanted.var(dim=1, keepdim=True)
    weights /= weights.sum()
    targets = wanted - skipped
    centre, mean = (inputs * weights).sum(0), (targets * weights).sum(0)
    inputs, targets = (inputs - centre) * weights.sqrt(), (targets - mean) * weights.sqrt()
    gram = (inputs.T @ inputs).double()
    ridge = _RIDGE * gram.diagonal().mean()
    inverse = torch.linalg.inv(gram + ridge * torch.eye(len(gram)))
    slopes = inverse @ ((inputs.T @ targets).double() + ridge * output.dense.weight.T)
    kept, groups = torch.arange(len(gram)), round(share * len(gram) / size)
    while (left := len(kept) // size) > groups:
        members = torch.arange(len(kept)).view(left, size)
        own = (slopes * output.LayerNorm.weight).view(left, size, -1)
        harm = (own * torch.linalg.solve(inverse[members[:, :, None], members[:, None]], own)).sum((1, 2))
        order, going = harm.argsort(), min(step, left - groups)
        gone, rest = members[order[:going]].flatten(), members[order[going:].sort().values].flatten()
        shift = torch.linalg.solve(inverse[gone][:, gone], inverse[gone][:, rest]).T
        slopes, kept = slopes[rest] - shift @ slopes[gone], kept[rest]
        inverse = inverse[rest][:, rest] - shift @ inverse[gone][:, rest]
    output.dense.weight.data = slopes.T.float().contiguous()
    output.dense.bias.data = mean - centre[kept] @ slopes.float()
    return kept
