"""Accepts messages for the queues. Concurrent requests share one write, and so one wait for the disk."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from triage_router.policies.base.vocabulary import Message
from triage_router.queues.appeals import appeal
from triage_router.queues.messages import Conflict, Full, Receipt, Submission, Terms, submit
from triage_router.queues.records import Job
from triage_router.queues.store import RedisUnavailable, Store
from triage_router.routing.decision import Decision
from triage_router.service.base.batcher import Batcher
from triage_router.service.base.settings import ApiSettings
from triage_router.service.node import Node
from triage_router.store.folder import RouterFolder

_MEMORY_SHARE = 0.8
_RESULT_BYTES = 3000
"""Each waiting message has this much set aside for its state and its result, within that share of Redis's memory."""
_BETWEEN_READINGS = 0.1
_BETWEEN_COMPLAINTS = 60
_REQUESTS_A_WRITE = 32
_WAIT_FOR_COPIES = 0.5
_NO_MEMORY = "Redis is nearly out of memory."
_log = logging.getLogger(__name__)

_Decided = Sequence[tuple[Message, Decision]]
_Keep = Callable[[Store, RouterFolder, Terms, _Decided], None]
_Drawn = tuple[_Keep, RouterFolder, _Decided]


class Intake:
    def __init__(self, node: Node, settings: ApiSettings, outboxes: tuple[str, ...] = ()) -> None:
        self._node = node
        self._terms = Terms(settings.max_waiting, settings.max_review, settings.keep, outboxes)
        self._deadline_ms = None if settings.queue_deadline is None else round(settings.queue_deadline * 1000)
        self._writes = Batcher(
            "intake", self._write, threads=1, batch=_REQUESTS_A_WRITE, room=settings.max_requests
        )
        self._copies = Batcher("audits", self._copy, threads=1, batch=1, room=settings.max_requests)
        self._memory_room: int | None = None
        self._said_full = 0.0
        self._next_reading = 0.0

    async def accept(self, submissions: Sequence[Submission]) -> list[Receipt]:
        """Returns once Redis has confirmed them all. Raises `Full` or `RedisUnavailable`."""
        (written,) = self._writes.submit([[self._complete(each) for each in submissions]])
        return await written

    def accept_now(self, submission: Submission) -> None:
        """Like `accept`, for a background thread."""
        if isinstance(written := self._write([[self._complete(submission)]])[0], Exception):
            raise written

    def appeal(
        self,
        message_id: str,
        revision: str,
        note: str | None,
        unstored: tuple[Message, Decision] | None = None,
        *,
        who: str,
        owner: str,
    ) -> Job | None:
        if unstored and self._room_in_memory() == 0:
            raise Full(_NO_MEMORY)
        folder = self._node.versions.current.folder
        return appeal(
            self._node.store, folder, self._terms, message_id, revision, note, unstored, who=who, owner=owner
        )

    async def copy(self, keep: _Keep, folder: RouterFolder, drawn: _Decided) -> None:
        """Stores copies with `keep`. Routing must work without Redis, so a copy that finds no room is dropped."""
        with suppress(Full, RedisUnavailable, TimeoutError):
            await asyncio.wait_for(self._copies.submit([(keep, folder, drawn)])[0], _WAIT_FOR_COPIES)

    def _copy(self, requests: Sequence[_Drawn]) -> list[None]:
        for keep, folder, drawn in () if self._room_in_memory() == 0 else requests:
            keep(self._node.store, folder, self._terms, drawn)
        return [None] * len(requests)

    def _room_in_memory(self) -> int | None:
        """How many messages may wait, for all of them to finish within Redis's memory. None if it has no limit."""
        if time.monotonic() >= self._next_reading:
            used, most = self._node.store.memory()
            self._memory_room = max(int(_MEMORY_SHARE * most - used) // _RESULT_BYTES, 0) if most else None
            self._next_reading = time.monotonic() + _BETWEEN_READINGS
        return self._memory_room

    def _complete(self, given: Submission) -> Submission:
        message = given.message if given.message.id else replace(given.message, id=uuid.uuid4().hex)
        deadline_ms = self._deadline_ms if given.deadline_ms is None else given.deadline_ms
        return Submission(message, deadline_ms, given.owner)

    def _write(self, groups: Sequence[Sequence[Submission]]) -> Sequence[list[Receipt] | Full | Conflict]:
        store, folder = self._node.store, self._node.versions.current.folder
        if (room := self._room_in_memory()) is None or room >= self._terms.max_waiting:
            return submit(store, folder, self._terms, groups)
        results = submit(store, folder, replace(self._terms, max_waiting=room), groups)
        # Near the limit, each write is to see what the last one took.
        self._next_reading = 0.0
        if any(isinstance(it, Full) for it in results) and time.monotonic() >= self._said_full:
            _log.error(f"{_NO_MEMORY} New messages are refused. Raise its maxmemory, or shorten --keep.")
            self._said_full = time.monotonic() + _BETWEEN_COMPLAINTS
        return [Full(_NO_MEMORY) if isinstance(it, Full) else it for it in results]
