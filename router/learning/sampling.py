"""Which messages are worth labelling: a random part to certify on, and a chosen part to train on."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from triage_router.fitting.budgets import Need
from triage_router.policies.base.errors import InputError
from triage_router.policies.base.progress import SILENT, Progress
from triage_router.policies.base.vocabulary import UNFITTED, Message
from triage_router.policies.proof.calibration import Array
from triage_router.policies.proof.certification import RISK, needed, p_value
from triage_router.policies.proof.grouping import group_copies
from triage_router.policies.spec.policy import Policy
from triage_router.policies.spec.policy_file import read_preset
from triage_router.policies.spec.shares import check_budget
from triage_router.reading.files import open_messages
from triage_router.reading.prepare import prepare
from triage_router.routing.cascade import BATCH, Cascade
from triage_router.shortlist.encoder.export import prepare_encoder
from triage_router.shortlist.encoder.model import Encoder, unit
from triage_router.store.dataset import Dataset
from triage_router.store.folder import RouterFolder
from triage_router.tasks.registry import task_of

_KMEANS_ROUNDS = 16
MOST_READ = 50_000
"""A longer file is thinned to this many messages at random as it is read."""
MOST_TO_TRAIN = 5000
_POOL = 10_000
_TIMES_THE_LEAST = 5
_FEWEST_TO_TRAIN = 300
_A_LABEL = 10
_LEAST_WEIGHT = 0.1
"""Of a message that the router is sure of. It may be sure and wrong, so no region is left out."""


@dataclass(frozen=True, slots=True)
class Pick:
    message: Message
    certify: bool
    suggestion: str | None = None


@dataclass(frozen=True, slots=True)
class Distinct:
    messages: list[tuple[Message, str]]
    """One from each group of copies, with what the models read of it, in random order."""
    read: int


@dataclass(frozen=True, slots=True)
class Draw:
    picks: list[Pick]
    distinct: Distinct
    certify: int
    train: int
    budget: float | None
    """None where the router has several. `needs` then has what each takes."""
    needs: Sequence[Need]
    guided: bool
    """A router said which messages are hard."""


def draw(
    source: str,
    guide: tuple[RouterFolder, Cascade] | None,
    *,
    text_columns: Sequence[str],
    max_error: float | None,
    rows: tuple[int | None, int | None],
    encoder: str | None,
    seed: int,
    progress: Progress,
) -> Draw:
    """Picks from a file of messages. `rows` are those to certify on and to train on, where they were given."""
    folder, cascade = guide or (None, None)
    policy = folder.plan.policy if folder else read_preset("fast")
    budget = policy.max_error if max_error is None else check_budget(max_error)
    seen = [each.text for each in Dataset.read(folder).samples] if folder else []
    fitted = folder.manifest.columns if folder else UNFITTED
    progress.start("Reading and grouping the messages")
    with open_messages(source, text_columns=text_columns, fitted=fitted, fields=policy.fields) as file:
        distinct = distinct_messages((row.message for row in file.rows), policy, seen, seed)
    needs = task_of(folder).budgets.needs(folder, []) if folder else []
    least = sum(need.least for need in needs) if len(needs) > 1 else None
    certify, train = sizes(
        len(distinct.messages), budget, len(folder.manifest.names) if folder else 0, *rows, least
    )
    if cascade:
        model, heads = cascade.shortlist.encoder, heads_of(cascade)
    else:
        model, heads = prepare_encoder(encoder or policy.shortlist.encoder, progress=progress), None
    picks = pick(distinct, certify, train, model, heads, seed, progress)
    return Draw(picks, distinct, certify, train, None if least else budget, needs, guided=heads is not None)


def distinct_messages(
    messages: Iterable[Message], policy: Policy, seen: Sequence[str], seed: int
) -> Distinct:
    """Leaves out the messages that a rule settles, and the copies of `seen`."""
    chance = random.Random(seed)
    kept: list[Message] = []
    read = 0
    for read, message in enumerate(messages, 1):
        if len(kept) < MOST_READ:
            kept.append(message)
        elif (place := chance.randrange(read)) < MOST_READ:
            kept[place] = message
    chance.shuffle(kept)
    pairs = [(message, text) for message in kept if (text := prepare(message, policy).model_text)]
    texts = [*seen, *(text for _, text in pairs)]
    # With no labels to go by, texts that differ in a word may well mean different things.
    groups = group_copies(texts, list(map(str, range(len(texts))))).tolist() if pairs else []
    known = set(groups[: len(seen)])
    one_each = [
        it for group, it in dict(zip(groups[len(seen) :], pairs, strict=True)).items() if group not in known
    ]
    # Again, since a group with many copies tends to come first.
    return Distinct(chance.sample(one_each, len(one_each)), read)


def sizes(
    available: int,
    budget: float,
    labels: int,
    certify: int | None,
    train: int | None,
    least: int | None = None,
) -> tuple[int, int]:
    """The rows to certify on and to train on. Those that were not given share what there is."""
    if (asked := (certify or 0) + (train or 0)) > available or not available:
        wanted = (
            f", and {asked:,} rows were asked for. Ask for fewer" if available else ". Give other messages"
        )
        raise InputError(f"There are {available:,} distinct messages to choose from{wanted}.")
    to_train = min(max(_FEWEST_TO_TRAIN, _A_LABEL * labels), MOST_TO_TRAIN) if train is None else train
    if certify is None:
        room = max(available - to_train, available // 2) if train is None else available - train
        certify = min(_TIMES_THE_LEAST * (least or needed(budget)), room)
    return certify, min(to_train, available - certify)


def errors_allowed(decided: int, budget: float) -> int | None:
    """The most errors among so many automated messages that still prove the budget."""
    passing = range(math.ceil(decided * budget) + 1)
    return max((wrong for wrong in passing if p_value(decided, wrong, budget) <= RISK), default=None)


def heads_of(cascade: Cascade) -> Cascade | None:
    """The tiers before the first language model, which would take hours over thousands of messages."""
    heads = list(takewhile(lambda tier: not tier.language_model, cascade.plan.policy.tiers))
    plan = replace(cascade.plan, policy=cascade.plan.policy.with_tiers(heads))
    return replace(cascade, plan=plan, tiers=cascade.tiers[: len(heads)]) if heads else None


def pick(
    distinct: Distinct,
    certify: int,
    train: int,
    encoder: Encoder,
    cascade: Cascade | None,
    seed: int,
    progress: Progress = SILENT,
) -> list[Pick]:
    """The two parts are dealt evenly through the list, so that any start of it is a smaller sheet."""
    drawn = [Pick(message, certify=True) for message, _ in distinct.messages[:certify]]
    pool = distinct.messages[certify : certify + max(_POOL, 4 * train)]
    chosen: list[Pick] = []
    if train:
        progress.start("Embedding", len(pool))
        vectors = encoder.encode([text for _, text in pool], progress).vectors
        guesses: list[str | None] = [None] * len(pool)
        weights = np.ones(len(pool))
        if cascade:
            progress.start("Finding the unsure messages", len(pool))
            for start in range(0, len(pool), BATCH):
                states = cascade.run([message for message, _ in pool[start : start + BATCH]])
                for at, state in enumerate(states, start):
                    guesses[at] = state.candidates[0] if state.candidates else None
                    weights[at] = _LEAST_WEIGHT + (1 - state.confidence) * state.readable
                progress.advance(len(states))
        progress.start("Choosing")
        chosen = [Pick(pool[at][0], False, guesses[at]) for at in spread(vectors, weights, train, seed)]
    dealt = [(at / len(part), each) for part in (drawn, chosen) for at, each in enumerate(part)]
    return [each for _, each in sorted(dealt, key=lambda pair: pair[0])]


def spread(vectors: Array, weights: Array, count: int, seed: int) -> list[int]:
    """The middle of each of `count` clusters, heaviest first, where unsure messages weigh more.

    This is weighted k-means (Zhdanov 2019). Taking the least sure alone would fill the sheet with
    near-copies and nonsense.
    """
    from sklearn.metrics import pairwise_distances_argmin_min

    vectors = np.ascontiguousarray(vectors, np.float32)
    means = vectors[
        np.random.default_rng(seed).choice(len(vectors), count, replace=False, p=weights / weights.sum())
    ]
    for _ in range(_KMEANS_ROUNDS):
        cluster, distance = pairwise_distances_argmin_min(vectors, means)
        sums = np.zeros_like(means)
        np.add.at(sums, cluster, vectors * weights[:, None].astype(np.float32))
        means = np.where(sums.any(axis=1, keepdims=True), unit(sums), means)
    order = np.argsort(distance, kind="stable")
    middles = order[np.unique(cluster[order], return_index=True)[1]]
    mass = np.bincount(cluster, weights)[cluster[middles]]
    # Where a cluster is empty, the least sure of the rest takes its place.
    ranked = [
        *middles[np.argsort(-mass, kind="stable")].tolist(),
        *np.argsort(-weights, kind="stable").tolist(),
    ]
    return list(dict.fromkeys(ranked))[:count]
