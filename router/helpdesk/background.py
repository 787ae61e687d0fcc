"""A process's workers, with the helpdesk's background work wherever there are credentials for it."""

import logging
import signal
import time
from pathlib import Path

from triage_router.helpdesk.desks.connection import HelpdeskError
from triage_router.helpdesk.desks.desk import Desk
from triage_router.helpdesk.desks.kinds import open_desk
from triage_router.helpdesk.ledger import Ledger
from triage_router.helpdesk.verdicts import give_verdicts
from triage_router.helpdesk.writer import Writer, report
from triage_router.policies.base.errors import InputError
from triage_router.queues.connecting import QueueLocation
from triage_router.queues.work import known_tiers
from triage_router.service.base.background import repeat
from triage_router.service.base.logs import fields
from triage_router.service.base.settings import WorkerSettings
from triage_router.service.node import Node
from triage_router.store.folder import RouterFolder

_BETWEEN_LISTINGS = 60
_log = logging.getLogger(__name__)


def run_worker(path: Path, location: QueueLocation, settings: WorkerSettings, tiers: list[str]) -> None:
    """Works on these tiers, or on all, until a signal arrives. Returns once the work in hand has drained."""
    names = [spec.name for spec in RouterFolder.open(path).plan.policy.tiers]
    store = location.join()
    if unknown := set(tiers) - set(names) - known_tiers(store):
        raise InputError(f'{path} has no tier named "{min(unknown)}". Its tiers are: {", ".join(names)}.')
    node = Node(path, store, settings, tiers=tiers)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: node.hurry() if node.draining else node.begin_drain())
    node.exit_if_frozen()
    start_workers(node)
    _log.info("Working.", extra=fields(tiers=tiers or names, version=node.versions.current.version))
    while not node.draining:
        time.sleep(0.1)
    _log.info("Draining.")
    node.close()


def start_workers(node: Node) -> None:
    """Starts the worker pool together with the helpdesk's tasks, which stop when the pool does."""
    node.pool.start()
    helpdesk = _HelpdeskTasks(node)
    for task in (helpdesk.write_tickets, helpdesk.follow_tickets):
        repeat(task.__name__, task, 0.25, node.pool.stopping)


class _HelpdeskTasks:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._store = node.store
        self._desk: Desk | None = None
        self._missing_secret: str | None = None

    def write_tickets(self) -> bool:
        current = self._node.versions.current
        desk = self._open(current.folder)
        return desk is not None and Writer(self._store, current.router, desk).send_next()

    def follow_tickets(self) -> None:
        """Keeps the list of groups fresh, and turns solved tickets into verdicts."""
        if (desk := self._open(self._node.versions.current.folder)) is None:
            return
        ledger = Ledger(self._store, desk.spec)
        if desk.has_group_ids and not ledger.recall("wait") and ledger.claim("listing", _BETWEEN_LISTINGS):
            try:
                ledger.keep_groups(desk.groups())
            except HelpdeskError as trouble:
                report(ledger, trouble)
        groups = ledger.groups()
        if groups.names or not desk.has_group_ids:
            give_verdicts(self._store, ledger, desk.spec, groups)

    def _open(self, folder: RouterFolder) -> Desk | None:
        if (spec := folder.plan.policy.helpdesk) is None:
            return None
        desk = self._desk = open_desk(spec, self._desk)
        try:
            desk.require_secrets()
        except InputError as error:
            if self._missing_secret != str(error):
                _log.warning("This process leaves the helpdesk to others.", extra=fields(cause=str(error)))
            self._missing_secret = str(error)
            return None
        return desk
