"""From a Redis address to a client: one server, or the primary that Sentinel names."""

from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from triage_router.policies.base.errors import InputError

TIMEOUT = 5
_SENTINEL_PORT = 26379
_MOST_CONNECTIONS = 200


@dataclass(frozen=True, slots=True, repr=False)
class RedisAddress:
    url: str
    """Without the two settings below."""
    replicas: int
    """How many must have a write before a caller is told that it is stored."""
    sentinel_password: str | None

    @classmethod
    def read(cls, url: str) -> Self:
        base, _, query = url.partition("?")
        settings = dict(parse_qsl(query))
        replicas, password = settings.pop("replicas", "0"), settings.pop("sentinel_password", None)
        if not replicas.isdecimal():
            raise InputError("In the Redis address, replicas takes a whole number, as in ?replicas=1.")
        return cls(f"{base}?{urlencode(settings)}", int(replicas), password)

    @property
    def shown(self) -> str:
        """It holds no password."""
        return self.url.partition("://")[2].partition("?")[0].rpartition("@")[2].removesuffix("/")

    def client(self) -> redis.Redis:
        """Makes no call yet."""
        options: dict[str, Any] = {
            "socket_timeout": TIMEOUT,
            "socket_connect_timeout": TIMEOUT,
            "protocol": 2,
            # The client's own retries would turn a quick 503 into a long wait.
            "retry": Retry(NoBackoff(), 0),
        }
        try:
            if "+sentinel" in self.url.partition("://")[0]:
                return self._through_sentinel(options)
            pool = redis.BlockingConnectionPool.from_url(
                self.url, max_connections=_MOST_CONNECTIONS, timeout=TIMEOUT, **options
            )
            pool.connection_class(**pool.connection_kwargs)
        except (ValueError, TypeError, redis.RedisError):
            raise InputError(
                "The Redis address is not a URL such as redis://localhost:6379/0, rediss://:PASSWORD@host:6379, "
                "unix:///run/redis.sock or redis+sentinel://host-a:26379,host-b:26379/NAME."
            ) from None
        return redis.Redis.from_pool(pool)

    def _through_sentinel(self, options: dict[str, Any]) -> redis.Redis:
        scheme, _, rest = self.url.replace("+sentinel", "", 1).partition("://")
        place, _, query = rest.partition("?")
        login, _, place = place.rpartition("@")
        hosts, name, *database = place.rstrip("/").split("/")
        given = parse_url(f"{scheme}://{login}@primary/{''.join(database)}?{query}")  # type: ignore[no-untyped-call]
        tls = {key: value for key, value in given.items() if key.startswith("ssl")}
        tls |= {"ssl": True} if given.pop("connection_class", None) else {}
        del given["host"]
        sentinels = [urlsplit(f"//{host}") for host in hosts.split(",")]
        asking = {**options, **tls, "socket_timeout": 1, "socket_connect_timeout": 1}
        sentinel = redis.Sentinel(
            [(str(it.hostname), it.port or _SENTINEL_PORT) for it in sentinels],
            sentinel_kwargs=asking | {"password": self.sentinel_password},
        )
        settings = options | given | tls | {"max_connections": 10 * _MOST_CONNECTIONS}
        client: redis.Redis = sentinel.master_for(name, **settings)
        client.connection_pool.connection_class(**client.connection_pool.connection_kwargs)
        return client
