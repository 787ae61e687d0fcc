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
_CROWDED = Failure("tier_unavailable", "Too many messages are waiting for this tier.")
_CRASHED = Failure("tier_unavailable", "The tier raised an error.")
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _TierQueues:
    router: Router
    tiers: list[Batcher[Message | State, State]]

    @property
    def quick(self) -> bool:
        """A head that comes first always runs, so a deadline of 0 can mean "do not escalate"."""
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
        begun = queues.tiers[0].submit(messages, math.inf if queues.quick else max(deadlines))
        paths = list(map(partial(self._follow, queues), messages, begun, deadlines))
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
            tiers: list[Batcher[Message | State, State]] = [
                Batcher(
                    f"route-{spec.name}",
                    run,
                    *spec.batching(live=True),
                    max(self._room // 4, 1) if position else max(self._room, MAX_BATCH),
                )
                for position, spec in enumerate(router.folder.plan.policy.tiers)
            ]
            self._queues = _TierQueues(router, tiers)
        return self._queues

    async def _follow(
        self, queues: _TierQueues, message: Message, first: asyncio.Future[State], deadline: float
    ) -> State:
        cascade = queues.router.cascade
        item: Message | State = message
        try:
            item = await (first if queues.quick else self._until(first, deadline))
            while item.reason is None:
                if asyncio.get_running_loop().time() >= deadline:
                    return give_up(cascade, item, LATE)
                (running,) = queues.tiers[len(item.steps)].submit([item], deadline)
                item = await self._until(running, deadline)
        except TimeoutError:
            return give_up(cascade, item, LATE)
        except Full:
            return give_up(cascade, item, _CROWDED)
        except Exception:
            _log.exception("A message failed.")
            return give_up(cascade, item, _CRASHED)
        return item

    async def _until(self, running: asyncio.Future[State], deadline: float) -> State:
        async with asyncio.timeout_at(min(deadline, self._cutoff)) as timer:
            self._timers.add(timer)
            try:
                return await running
            finally:
                self._timers.discard(timer)
