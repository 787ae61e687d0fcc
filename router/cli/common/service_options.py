"""Options that `serve`, `worker` and `queue` share. Each can also be set by its TRIAGE_ variable."""

import math
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_LONGEST = 3650 * 86_400
WORKERS = "Workers"


def duration(typed: str | float) -> float:
    """Seconds, from 30, 500ms, 5m, 12h or 7d."""
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(ms|[smhd]?)", str(typed).strip().lower())
    seconds = float(found[1]) * _UNITS[found[2]] if found else math.inf
    if seconds > _LONGEST:
        raise typer.BadParameter(
            f'"{typed}" is not a time such as 30, 500ms, 5m, 12h or 7d, of up to ten years.'
        )
    return seconds


def lasting(typed: str | float) -> float:
    if duration(typed) < 0.5:
        raise typer.BadParameter(f'"{typed}" is too short. Give half a second or more.')
    return duration(typed)


def option(name: str, text: str, panel: str | None = None, **more: Any) -> Any:
    variable = more.pop("envvar", f"TRIAGE_{name.upper().replace('-', '_')}")
    metavar = more.pop("metavar", "TIME" if "parser" in more else "N")
    return typer.Option(
        f"--{name}", help=text, envvar=variable, metavar=metavar, rich_help_panel=panel, **more
    )


RedisUrl = Annotated[
    str | None,
    option(
        "redis", "Your own Redis, such as redis://localhost:6379.", envvar="TRIAGE_REDIS_URL", metavar="URL"
    ),
]
Data = Annotated[
    Path | None,
    option("data", "The private Redis's folder.", metavar="FOLDER", show_default="DIR/queue-data"),
]
Namespace = Annotated[str, option("namespace", "Keeps apart routers that share a Redis.", metavar="NAME")]
LogLevel = Annotated[str, option("log-level", "debug, info, warning or error.", metavar="LEVEL")]
Reclaim = Annotated[
    float,
    option("reclaim", "A worker that is silent for so long loses its messages.", WORKERS, parser=lasting),
]
Attempts = Annotated[int, option("attempts", "Tries before a message becomes a dead letter.", WORKERS, min=1)]
Patience = Annotated[
    float, option("patience", "The wait for a failing model server, before review.", WORKERS, parser=duration)
]
Drain = Annotated[
    float, option("drain", "The wait for work in hand, after SIGTERM.", WORKERS, parser=duration)
]
Hang = Annotated[float, option("hang", "A batch that takes longer is given up.", WORKERS, parser=lasting)]
Batch = Annotated[
    int | None, option("batch", "Messages read at once.", WORKERS, min=1, max=1024, show_default="by tier")
]


def leave() -> NoReturn:
    """A normal exit would wait for each thread that is stuck on a model, long after the drain."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
