"""Routing for a caller who waits. It stores only audits and a fallback's answers. Each tier has its own queue."""

import asyncio
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from triage_router.policies.base.results import Failure
from triage_router.policies.base.vocabulary import Message
from triage_router.policies.state import State
from triage_router.queues.answers import keep_answers
from triage_router.queues.audits import keep_copies
from triage_router.queues.messages import Full, Submission
from triage_router.queues.stats import decision_counter, route_latency_counter
from triage_router.router import Router
from triage_router.routing.cascade import isolating
from triage_router.routing.decision import Decision
from triage_router.service.base.batcher import Batcher
from triage_router.service.base.stages import LATE, give_up, run_tier
from triage_router.service.intake import Intake
from triage_router.service.node import Node

MAX_BATCH = 256
_LONG, _BATCH_CHARACTERS = 2000, 8000
_LEAST_WAIT = 0.25
"""A first tier that is no language model gets this long whatever the deadline, so that a tiny one still has a guess."""
_CROWDED = Failure("tier_unavailable", "Too many messages are waiting for this tier.")
_CRASHED = Failure("tier_unavailable", "The tier raised an error.")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _TierQueues:
    router: Router
    tiers: list[Batcher[Message | State, State]]
    long: Batcher[Message | State, State]
    """The first tier's queue for requests with a long message, so that short ones never wait behind it."""

    @property
    def quick(self) -> bool:
        """Such a first tier runs under a deadline of 0, which can then mean "do not escalate"."""
        return not self.router.folder.plan.policy.tiers[0].language_model


class LiveRouter:
    def __init__(self, node: Node, intake: Intake, room: int, deadline: float) -> None:
        """`room` messages may wait for the first tier. A later one gets a quarter, so it cannot hold every request."""
        self._node = node
        self._intake = intake
        self._room = room
        self._deadline = deadline
        self._queues: _TierQueues | None = None
        self._timers: set[asyncio.Timeout] = set()
        self._cutoff = math.inf

    async def route(
        self,
        submissions: Sequence[Submission],
        *,
        examples: bool = False,
        text: bool = False,
        explain: bool = False,
        trial: bool = False,
    ) -> list[Decision]:
        """Raises `Full`, having run nothing, when the first tier has no room for them all.

        A `trial` is not real traffic, so it is neither counted nor audited.
        """
        deployment, now = self._node.versions.current, asyncio.get_running_loop().time()
        queues = self._queues_for(deployment.router)
        deadlines = [
            now + (self._deadline if each.deadline_ms is None else each.deadline_ms / 1000)
            for each in submissions
        ]
        messages = [each.message for each in submissions]
        firsts = deadlines
        if queues.quick:
            firsts = [
                max(deadline, now + _LEAST_WAIT) if each.deadline_ms else math.inf
                for each, deadline in zip(submissions, deadlines, strict=True)
            ]
        queue = queues.long if max(map(_size, messages)) > _LONG else queues.tiers[0]
        begun = queue.submit(messages, max(firsts))
        paths = list(map(partial(self._follow, queues), messages, begun, firsts, deadlines))
        states = [await paths[0]] if len(paths) == 1 else await asyncio.gather(*paths)

        def decide() -> list[Decision]:
            return [
                queues.router.decide(state, examples=examples, text=text, explain=explain) for state in states
            ]

        decisions = await asyncio.to_thread(decide) if examples or explain else decide()
        versions, counters = self._node.versions, self._node.counters
        decisions = [versions.as_it_stands(deployment, each, trial=trial) for each in decisions]
        if trial:
            return decisions
        for decision in decisions:
            self._node.failures.note(decision)
            counters.add(decision_counter("route", decision))
            if decision.action:
                counters.add(f"actions {decision.action}")
        counters.add(route_latency_counter(asyncio.get_running_loop().time() - now), len(decisions))
        sampling = versions.current.sampling
        if drawn := [pair for pair in zip(messages, decisions, strict=True) if sampling.draws(pair[1])]:
            await self._intake.copy(keep_copies, deployment.folder, drawn)
        if answered := [
            pair for pair in zip(messages, decisions, strict=True) if pair[1].reason == "fallback"
        ]:
            await self._intake.copy(keep_answers, deployment.folder, answered)
        return decisions

    def end_within(self, seconds: float) -> None:
        """Brings every deadline forward, so that a shutdown leaves no caller without an answer."""
        self._cutoff = asyncio.get_running_loop().time() + seconds
        for timer in self._timers:
            if not timer.expired():
                timer.reschedule(min(timer.when() or self._cutoff, self._cutoff))

    def _queues_for(self, router: Router) -> _TierQueues:
        if self._queues is None or self._queues.router is not router:
            run = partial(isolating, partial(run_tier, router.cascade))
            first, *later = router.folder.plan.policy.tiers
            shared = (run, *first.batching(live=True), max(self._room, MAX_BATCH))
            short: Batcher[Message | State, State]
            if first.language_model:
                short = long = Batcher(f"route-{first.name}", *shared)
            else:
                short = Batcher(f"route-{first.name}", *shared, _size, _BATCH_CHARACTERS)
                long = Batcher(f"route-{first.name}-long", *shared, _size, _BATCH_CHARACTERS)
            room = max(self._room // 4, 1)
            tiers = [Batcher(f"route-{it.name}", run, *it.batching(live=True), room) for it in later]
            self._queues = _TierQueues(router, [short, *tiers], long)
        return self._queues

    async def _follow(
        self,
        queues: _TierQueues,
        message: Message,
        first: asyncio.Future[State],
        first_deadline: float,
        deadline: float,
    ) -> State:
        item: Message | State = message
        try:
            item = await (first if first_deadline == math.inf else self._until(first, first_deadline))
            while item.reason is None:
                if asyncio.get_running_loop().time() >= deadline:
                    raise TimeoutError
                (running,) = queues.tiers[len(item.steps)].submit([item], deadline)
                item = await self._until(running, deadline)
            return item
        except TimeoutError:
            failure = LATE
        except Full:
            failure = _CROWDED
        except Exception:
            _log.exception("A message failed.")
            failure = _CRASHED
        return give_up(queues.router.cascade, item, failure)

    async def _until(self, running: asyncio.Future[State], deadline: float) -> State:
        async with asyncio.timeout_at(min(deadline, self._cutoff)) as timer:
            self._timers.add(timer)
            try:
                return await running
            finally:
                self._timers.discard(timer)


def _size(item: Message | State) -> int:
    return len(item.text) + len(getattr(item, "subject", None) or "")
