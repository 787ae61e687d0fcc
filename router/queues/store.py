"""One router's keys in one Redis."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import resources
from typing import Any, Self

import redis

from triage_router.policies.base.errors import InputError, TriageError
from triage_router.queues.clients import RedisAddress

QUEUE_FORMAT = 1
OLDEST_REDIS = (6, 2)
_CONFIRMED = {"submit", "appeal", "resolve", "withdraw", "erase", "purge", "probe"} | {
    "page",
    "look_up",
    "take_deliveries",
}
"""What a caller is told is stored, and the results that a caller is shown. Any other lost work is done again."""
_REPLICA_WAIT_MS = 2000
_PARTS = ("shared", "messages", "work", "audits", "review", "outbox", "slots", "stats", "kept")
_LUA = resources.files("triage_router.queues") / "lua"
_SCRIPT = "\n".join(
    [*((_LUA / f"{part}.lua").read_text("utf-8") for part in _PARTS), "return operations[ARGV[1]]()"]
)
_log = logging.getLogger(__name__)


class RedisUnavailable(TriageError):
    """Redis did not confirm a call. A write may or may not have happened."""


class RedisFull(RedisUnavailable):
    """Redis is at its `maxmemory`."""


class Store:
    """Safe to share between threads."""

    def __init__(self, client: redis.Redis, namespace: str, origin: RedisAddress | None) -> None:
        """`origin` is None for the in-memory stand-in."""
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", namespace):
            raise InputError(f'The namespace "{namespace}" must be 1 to 64 letters, digits, ".", "_" or "-".')
        self.address = origin.shown if origin else None
        self._origin = origin
        self.prefix = f"triage:{{{namespace}}}:"
        self._client = client
        self._reachable: bool | None = None
        self._script = client.register_script(_SCRIPT)

    @classmethod
    def connect(cls, url: str, namespace: str = "default") -> Self:
        """Makes no call yet."""
        origin = RedisAddress.read(url)
        return cls(origin.client(), namespace, origin)

    @classmethod
    def in_memory(cls, namespace: str = "default") -> Self:
        import fakeredis

        return cls(fakeredis.FakeRedis(server=fakeredis.FakeServer(), protocol=2), namespace, None)

    @contextmanager
    def client(self) -> Iterator[Any]:
        """The client, for calls whose every failure is a `RedisUnavailable`."""
        client = self._client
        try:
            yield client
        except redis.RedisError as error:
            # Redis may quote a command's arguments, and those hold customers' text.
            cause = re.sub(r"(?s)^Command # .* caused error: ", "", str(error)).partition(", with args")[0][
                :200
            ]
            if "used memory > 'maxmemory'" in cause:
                raise RedisFull("Redis is out of memory.") from error
            if self._origin and client is self._client and _is_replica(error):
                # After a failover the open connections still lead to the old primary.
                self._client = self._origin.client()
            if self._reachable:
                _log.error("Redis is unavailable.", extra={"fields": {"cause": cause}})
                self._reachable = False
            raise RedisUnavailable(f"Redis at {self.address} is unavailable: {cause}") from error

    def run(self, operation: str, *arguments: str | bytes | int) -> Any:
        """Runs one of the operations in lua/."""
        replicas = self._origin.replicas if self._origin and operation in _CONFIRMED else 0
        with self.client() as client:
            if not replicas:
                reply = self._script([self.prefix], [operation, *arguments], client)
            else:
                # WAIT covers all that came before its connection's last write. PUBLISH is one that needs no disk.
                pipeline = client.pipeline(transaction=False)
                self._script([self.prefix], [operation, *arguments], pipeline)
                pipeline.publish(f"{self.prefix}wait", "")
                reply, _, have_it = pipeline.wait(replicas, _REPLICA_WAIT_MS).execute()
                if have_it < replicas:
                    raise redis.RedisError(f"{have_it} of {replicas} replicas confirmed a write.")
        if self._reachable is False:
            _log.info("Redis is available again.")
        self._reachable = True
        return reply

    def check(self) -> None:
        """Raises unless this release can use this Redis and what it holds."""
        version = str(self.info("server").get("redis_version", "7.0"))
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_REDIS:
            raise TriageError(f"Redis at {self.address} is version {version}. Upgrade it to 6.2 or later.")
        with self.client() as client:
            found = client.get(f"{self.prefix}format")
            if found is None:
                client.set(f"{self.prefix}format", QUEUE_FORMAT, nx=True)
        if int(found or QUEUE_FORMAT) > QUEUE_FORMAT:
            raise TriageError(
                f"The queues in Redis have format {int(found)}, and this release reads {QUEUE_FORMAT}. "
                "Upgrade triage-router."
            )

    def reachable(self) -> bool:
        with suppress(RedisUnavailable):
            self.run("count")
            return True
        return False

    def info(self, section: str) -> dict[str, Any]:
        """Empty where the server does not tell."""
        with self.client() as client, suppress(redis.ResponseError):
            return dict(client.info(section))
        return {}

    def memory(self) -> tuple[int, int]:
        """The bytes that Redis uses, and its `maxmemory`, which is 0 when it has none."""
        memory = self.info("memory")
        used = memory.get("used_memory", 0) - memory.get("mem_not_counted_for_evict", 0)
        return used, memory.get("maxmemory", 0)

    def risks(self) -> list[str]:
        """The server's settings that could lose an accepted message."""
        found = []
        eviction = self.info("memory").get("maxmemory_policy", "noeviction")
        if eviction != "noeviction":
            found.append(
                f"Redis has maxmemory-policy {eviction}, so when it is full it can drop messages or their "
                "results. Set maxmemory-policy noeviction."
            )
        settings = {}
        with self.client() as client, suppress(redis.ResponseError):
            settings = client.config_get("appendfsync")
        if self.info("persistence").get("aof_enabled") == 0:
            found.append(
                "Redis has appendonly off, so a crash loses all that was accepted since its last snapshot. "
                "Set appendonly yes and appendfsync always."
            )
        elif "appendfsync" not in settings:
            found.append("Redis does not tell its settings. Check that it has appendfsync always.")
        elif settings["appendfsync"] != "always":
            found.append(
                f"Redis has appendfsync {settings['appendfsync']}, so a crash can lose the messages that it "
                "accepted last. Set appendfsync always."
            )
        if self._origin and not self._origin.replicas and self.info("replication").get("connected_slaves"):
            found.append(
                "Redis has a replica, and a failover to it can lose the messages that were accepted last. "
                "Add ?replicas=1 to the address."
            )
        return found

    def close(self) -> None:
        self._client.close()


def _is_replica(error: redis.RedisError) -> bool:
    said = str(error)
    return isinstance(error, redis.ReadOnlyError) or any(
        it in said for it in ("READONLY", "UNBLOCKED", "MASTERDOWN")
    )
