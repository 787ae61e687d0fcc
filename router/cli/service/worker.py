"""`triage worker`."""

from typing import Annotated

import typer

from triage_router.cli.common import service_options as shared
from triage_router.cli.common.arguments import Folder
from triage_router.helpdesk.background import run_worker
from triage_router.queues.connecting import QueueLocation
from triage_router.service.base.logs import start_logging
from triage_router.service.base.settings import WorkerSettings

_DEFAULTS = WorkerSettings()


def worker(
    folder: Folder,
    redis: shared.RedisUrl = None,
    tier: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", envvar="TRIAGE_TIER", help="A tier to run. It may repeat.", show_default="all"
        ),
    ] = None,
    data: shared.Data = None,
    namespace: shared.Namespace = "default",
    log_level: shared.LogLevel = "info",
    reclaim: shared.Reclaim = _DEFAULTS.reclaim,
    attempts: shared.Attempts = _DEFAULTS.attempts,
    patience: shared.Patience = _DEFAULTS.patience,
    drain: shared.Drain = _DEFAULTS.drain,
    hang: shared.Hang = _DEFAULTS.hang,
    batch: shared.Batch = None,
) -> None:
    start_logging(log_level)
    settings = WorkerSettings(
        reclaim=reclaim, attempts=attempts, patience=patience, drain=drain, hang=hang, batch=batch
    )
    run_worker(folder, QueueLocation(folder, redis, data, namespace), settings, tier or [])
    shared.leave()
