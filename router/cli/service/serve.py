"""`triage serve`."""

from pathlib import Path
from typing import Annotated

import typer

from triage_router.api.access import read_key
from triage_router.api.server import run_service
from triage_router.cli.common import service_options as shared
from triage_router.cli.common.arguments import Folder
from triage_router.cli.common.service_options import duration, lasting, option
from triage_router.helpdesk.desks import credentials
from triage_router.queues.connecting import QueueLocation
from triage_router.service.base.logs import start_logging
from triage_router.service.base.settings import ApiSettings, WorkerSettings

_API, _WORKERS = ApiSettings(), WorkerSettings()
_LIMITS = "Limits"


def serve(
    folder: Folder,
    redis: shared.RedisUrl = None,
    host: Annotated[str, option("host", "Any but loopback needs a key.", metavar="HOST")] = "127.0.0.1",
    port: Annotated[
        int, option("port", "With 0, any free one.", min=0, max=65_535, envvar="TRIAGE_HTTP_PORT")
    ] = 8000,
    no_workers: Annotated[
        bool, typer.Option("--no-workers", help="Leave the queues to triage worker.")
    ] = False,
    data: shared.Data = None,
    namespace: shared.Namespace = "default",
    key_file: Annotated[
        Path | None,
        option(
            "key-file",
            "Holds the key, if TRIAGE_API_KEY is not set.",
            envvar="TRIAGE_API_KEY_FILE",
            metavar="FILE",
        ),
    ] = None,
    callback_url: Annotated[
        str | None, option("callback-url", "Gets each result. Needs TRIAGE_CALLBACK_SECRET.", metavar="URL")
    ] = None,
    ask_model: Annotated[
        str | None,
        option("ask-model", "A local model for /v1/systemone.", metavar="NAME", show_default="the policy's"),
    ] = None,
    log_level: shared.LogLevel = "info",
    max_waiting: Annotated[
        int, option("max-waiting", "Messages that may wait for a worker.", _LIMITS, min=1)
    ] = _API.max_waiting,
    max_review: Annotated[
        int, option("max-review", "Review items and dead letters that may wait.", _LIMITS, min=1)
    ] = _API.max_review,
    max_requests: Annotated[
        int, option("max-requests", "Requests in flight.", _LIMITS, min=1)
    ] = _API.max_requests,
    max_body_bytes: Annotated[
        int, option("max-body-bytes", "A request's size, also decompressed.", _LIMITS, min=1024, max=2**28)
    ] = _API.max_body_bytes,
    keep: Annotated[
        float,
        option("keep", "How long a finished message is kept.", _LIMITS, parser=lasting, show_default="7d"),
    ] = _API.keep,
    keep_review: Annotated[
        float | None,
        option(
            "keep-review",
            "The same for a review item or dead letter.",
            _LIMITS,
            parser=lasting,
            show_default="for ever",
        ),
    ] = None,
    keep_verdicts: Annotated[
        float | None,
        option(
            "keep-verdicts",
            "The same for a message with a verdict.",
            _LIMITS,
            parser=lasting,
            show_default="for ever",
        ),
    ] = None,
    route_deadline: Annotated[
        float,
        option("route-deadline", "For /v1/route, unless the caller sets one.", _LIMITS, parser=duration),
    ] = _API.route_deadline,
    queue_deadline: Annotated[
        float | None,
        option(
            "queue-deadline", "The same for a queued message.", _LIMITS, parser=lasting, show_default="none"
        ),
    ] = None,
    reclaim: shared.Reclaim = _WORKERS.reclaim,
    attempts: shared.Attempts = _WORKERS.attempts,
    patience: shared.Patience = _WORKERS.patience,
    drain: shared.Drain = _WORKERS.drain,
    hang: shared.Hang = _WORKERS.hang,
    batch: shared.Batch = None,
) -> None:
    start_logging(log_level)
    settings = ApiSettings(
        max_waiting=max_waiting,
        max_review=max_review,
        max_requests=max_requests,
        max_body_bytes=max_body_bytes,
        keep=keep,
        keep_review=keep_review,
        keep_verdicts=keep_verdicts,
        route_deadline=route_deadline,
        queue_deadline=queue_deadline,
        ask_model=ask_model,
        callback_url=callback_url,
        callback_secret=credentials.optional("TRIAGE_CALLBACK_SECRET"),
        key=read_key(key_file),
    )
    working = WorkerSettings(
        reclaim=reclaim, attempts=attempts, patience=patience, drain=drain, hang=hang, batch=batch
    )
    location = QueueLocation(folder, redis, data, namespace)
    run_service(folder, location, host, port, settings, working, workers=not no_workers)
    shared.leave()
