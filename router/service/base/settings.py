"""What an operator can set. Times are in seconds."""

import ipaddress
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class WorkerSettings:
    reclaim: float = 30
    """A worker that has been silent for so long loses its messages and its slots."""
    attempts: int = 5
    patience: float = 30
    """How long a queued message waits for a failing model server before it goes to review."""
    drain: float = 25
    hang: float = 300
    """A batch that takes longer is given up."""
    batch: int | None = None
    """The messages that a worker reads at once. With None, a size that suits the tier is chosen."""


@dataclass(frozen=True, slots=True)
class ApiSettings:
    max_waiting: int = 200_000
    max_review: int = 1_000_000
    max_requests: int = 1024
    max_body_bytes: int = 4 * 2**20
    keep: float = 7 * 86_400
    keep_review: float | None = None
    keep_verdicts: float | None = None
    route_deadline: float = 10
    queue_deadline: float | None = None
    ask_model: str | None = None
    callback_url: str | None = field(default=None, repr=False)
    callback_secret: str | None = field(default=None, repr=False)
    key: str | None = field(default=None, repr=False)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
