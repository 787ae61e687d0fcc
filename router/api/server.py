"""Runs the app on a socket until a signal, and then drains."""

import logging
import os
import socket
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from types import FrameType

import uvicorn

from triage_router.api.app import create_app
from triage_router.api.base.context import Service
from triage_router.helpdesk.background import start_workers
from triage_router.policies.base.errors import InputError
from triage_router.queues.connecting import QueueLocation
from triage_router.service.base.logs import fields
from triage_router.service.base.settings import ApiSettings, WorkerSettings, is_loopback
from triage_router.service.callbacks import signing_key
from triage_router.service.node import Node
from triage_router.store.folder import RouterFolder
from triage_router.store.keys import read_keys

_MOST_FILES = 65_536
_SWITCH_SECONDS = 0.001
_log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._service = service
        config = uvicorn.Config(
            create_app(service),
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            lifespan="off",
            # This is longer than clients and load balancers wait, so we never close a connection as they reuse it.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=int(service.node.settings.drain) + 2,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        _allow_more_connections()
        await super().startup(sockets)
        for listener in sockets or ():
            host, port = listener.getsockname()[:2]
            url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            _log.info("Serving.", extra=fields(url=url, version=self._service.node.versions.current.version))

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Uvicorn's own handler raises the signal again afterwards, which would cut the workers' drain short."""
        if self.should_exit:
            self.force_exit = True
            self._service.node.hurry()
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        _log.info("Draining.")
        self._service.live.end_within(self._service.node.begin_drain() - time.monotonic())
        await super().shutdown(sockets)


def run_service(
    folder: Path,
    location: QueueLocation,
    host: str,
    port: int,
    settings: ApiSettings,
    working: WorkerSettings,
    *,
    workers: bool,
) -> None:
    """Serves until a signal arrives, and returns once the work in hand has drained."""
    if not (settings.key or is_loopback(host) or read_keys(folder.expanduser())):
        raise InputError(
            f"--host {host} lets other machines in, so it needs a key.\n"
            f"Make one with: triage keys add {folder} NAME --role admin\n"
            "Or set one with: export TRIAGE_API_KEY=$(openssl rand -hex 32)"
        )
    with _bind(host, port) as listener:
        # The quick checks come first, so that a mistake does not wait for Redis and the models.
        RouterFolder.open(folder)
        if settings.callback_url:
            signing_key(settings.callback_url, settings.callback_secret)
        with (
            location.serving() as (store, private),
            closing(Node(folder, store, working, private=private)) as node,
        ):
            server = Server(Service(node, settings))
            node.exit_if_frozen()
            # A short request takes the GIL many times, and would wait 5 ms for each while a long one runs.
            sys.setswitchinterval(_SWITCH_SECONDS)
            if workers:
                start_workers(node)
            elif store.address is None:
                _log.warning("No worker can reach queues in memory, so queued messages will only wait.")
            server.run([listener])


def _bind(host: str, port: int) -> socket.socket:
    """The socket does not listen yet, so callers are refused at once while the models load."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        if os.name == "posix":
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}.\nChoose another with --host or --port."
        ) from error
    return listener


def _allow_more_connections() -> None:
    """At the usual limit of 1,024 open files, an overload would reset connections and not answer 429."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _MOST_FILES:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (_MOST_FILES if hard < 0 else min(hard, _MOST_FILES), hard)
            )
