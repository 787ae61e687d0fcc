"""Real processes on loopback, for the service's benchmarks and tests."""

import argparse
import csv
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import httpx
import redis

from triage_router.policies.spec.policy import Policy
from triage_router.policies.spec.policy_file import render_policy
from triage_router.store.folder import RouterFolder

T = TypeVar("T")


def wait_until(condition: Callable[[], T], seconds: float = 60, pause: float = 0.05) -> T:
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still not so after {seconds} s.")
        time.sleep(pause)
    return found


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def read_texts(path: Path) -> list[str]:
    """From a CSV file with a text column, or from a data set's folder with a test.csv."""
    with (path / "test.csv" if path.is_dir() else path).open(encoding="utf-8", newline="") as file:
        return [row["text"] for row in csv.DictReader(file)]


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("router", type=Path, help="A router folder, fitted with --preset fast.")
    parser.add_argument("data", type=Path, help="A folder with a test.csv, or a CSV file with a text column.")
    return parser


def own_environment() -> dict[str, str]:
    """Without the settings of any service that the user runs."""
    kept = ("TRIAGE_CACHE_DIR",)
    return {key: value for key, value in os.environ.items() if key in kept or not key.startswith("TRIAGE_")}


def with_policy(source: Path, target: Path, change: Callable[[dict[str, Any]], None]) -> Path:
    """A router folder on the same fitted versions, with its policy changed."""
    policy = RouterFolder.open(source).plan.policy.model_dump(mode="json")
    change(policy)
    if not target.exists():
        target.mkdir()
        for name in ("versions", "evidence"):
            (target / name).symlink_to((source / name).resolve())
    (target / "draft.yaml").write_text(render_policy(Policy.model_validate(policy)), encoding="utf-8")
    (target / "draft.yaml").replace(target / "policy.yaml")
    return target


def with_tier(source: Path, target: Path, **tier: Any) -> Path:
    """The router's first tier, and after it a generative one that gets all that it is under 90% sure of."""

    def change(policy: dict[str, Any]) -> None:
        first = policy["tiers"][0] | {"threshold": 0.9, "escalate_below": None}
        policy["tiers"] = [first, {"name": "large", "kind": "generative", "threshold": 0.5} | tier]

    return with_policy(source, target, change)


def on_server(url: str, **server: Any) -> dict[str, Any]:
    return {
        "model": "m",
        "backend": "server",
        "examples": 0,
        "server": {"urls": [url], "backoff": 0} | server,
    }


class Process:
    def __init__(self, command: Sequence[object], log: Path, **options: Any) -> None:
        self.command, self.log, self._options = list(map(str, command)), log, options
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as output:
            self._seen = output.tell()
            self.popen = subprocess.Popen(self.command, stdout=output, stderr=output, **self._options)

    def stop(self, how: signal.Signals = signal.SIGKILL) -> int:
        self.popen.send_signal(how)
        return self.popen.wait(60)

    def restart(self) -> None:
        self.stop()
        self.start()

    def events(self) -> list[dict[str, Any]]:
        """Its log since it last started."""
        lines = self.log.read_bytes()[self._seen :].split(b"\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith(b"{")]

    def wait_for(self, event: str) -> dict[str, Any]:
        def found() -> dict[str, Any] | None:
            if self.popen.poll() is not None:
                raise RuntimeError(f"{self.command} ended:\n{self.log.read_text()[-2000:]}")
            return next((each for each in self.events() if event in each["event"]), None)

        return wait_until(found, 300)


class Redis(Process):
    def __init__(self, folder: Path, *settings: object) -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, retry=None)
        folder.mkdir()
        place = ["--bind", "127.0.0.1", "--port", self.port, "--dir", folder, "--save", ""]
        super().__init__(["redis-server", *place, *settings], folder / "log")

    def start(self) -> None:
        super().start()
        wait_until(self._answers, pause=0.01)

    def _answers(self) -> bool:
        with suppress(redis.RedisError):
            return bool(self.client.ping())
        return False


class Replicated:
    """A primary, two replicas and a Sentinel."""

    def __init__(self, servers: list[Redis], port: int) -> None:
        self.servers, self.url = servers, f"redis+sentinel://127.0.0.1:{port}/queues"
        self._sentinel = redis.Redis("127.0.0.1", port, retry=None, protocol=2)
        wait_until(self._is_watched)

    def _is_watched(self) -> bool:
        with suppress(redis.RedisError):
            return [it["master-link-status"] for it in self._sentinel.sentinel_slaves("queues")] == ["ok"] * 2
        return False

    @property
    def primary(self) -> Redis:
        port = self._sentinel.sentinel_master("queues")["port"]
        return next(it for it in self.servers if it.port == port)

    def fail_over(self) -> None:
        """Kills the primary for good."""
        (old := self.primary).stop()
        wait_until(lambda: self.primary is not old, 120)


class Rig:
    """Kills all that it started when it ends."""

    DURABLE = ("--appendonly", "yes", "--appendfsync", "always")

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self._stack, self._numbers = folder, stack, count()

    def path(self, name: str) -> Path:
        return self.folder / f"{name}-{next(self._numbers)}"

    def redis(self, *settings: object) -> Redis:
        server = Redis(self.path("redis"), *settings)
        self._stack.callback(server.stop)
        return server

    def replicated(self, *settings: object) -> "Replicated":
        servers = [self.redis(*settings, "--repl-diskless-sync-delay", 0) for _ in range(3)]
        for replica in servers[1:]:
            replica.client.replicaof("127.0.0.1", servers[0].port)
        wait_until(lambda: all(it.client.info()["master_link_status"] == "up" for it in servers[1:]))
        port, file = free_port(), self.path("sentinel.conf")
        file.write_text(
            f"bind 127.0.0.1\nport {port}\ndir {self.folder}\nsentinel monitor queues 127.0.0.1 {servers[0].port} 1\n"
            "sentinel down-after-milliseconds queues 3000\n"
        )
        self.run(["redis-server", file, "--sentinel"])
        return Replicated(servers, port)

    def model_server(self) -> Any:
        """The tests' fake, which answers at once unless its `on_message` is changed."""
        sys.path.append(str(Path(__file__).parent.parent / "tests"))
        from server_fake import FakeServer

        return self._stack.enter_context(FakeServer())

    def run(self, command: Sequence[object], env: dict[str, str] | None = None, **options: Any) -> Process:
        process = Process(command, self.path("log"), env=own_environment() | (env or {}), **options)
        self._stack.callback(process.stop)
        return process

    def triage(self, *arguments: object, env: dict[str, str] | None = None) -> Process:
        return self.run([sys.executable, "-m", "triage_router", *arguments], env)

    def client(self, api: Process, **options: Any) -> httpx.Client:
        url = api.wait_for("Serving")["url"]
        return self._stack.enter_context(httpx.Client(base_url=url, timeout=120, trust_env=False, **options))


@contextmanager
def open_rig() -> Iterator[Rig]:
    with TemporaryDirectory(prefix="triage-rig-") as folder, ExitStack() as stack:
        yield Rig(Path(folder), stack)


def read_feed(client: httpx.Client, wanted: int = 0, seconds: float = 600) -> list[dict[str, Any]]:
    """The whole feed, once it has at least `wanted` results."""
    results: list[dict[str, Any]] = []
    query: dict[str, Any] = {"limit": 1000}
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        page = (
            client.get("/v1/results", params=query | {"wait": int(len(results) < wanted)})
            .raise_for_status()
            .json()
        )
        results += page["results"]
        query["after"] = page["cursor"]
        if not page["results"] and len(results) >= wanted:
            return results
    raise TimeoutError(f"The feed has {len(results)} of {wanted} results.")


def submit_all(client: httpx.Client, texts: Sequence[str], prefix: str = "") -> None:
    """Each message's id is its position."""
    messages = [{"id": f"{prefix}{place}", "text": text} for place, text in enumerate(texts)]
    for start in range(0, len(messages), 200):
        client.post("/v1/messages/batch", json={"messages": messages[start : start + 200]}).raise_for_status()
