"""Labels and examples."""

import re
from dataclasses import dataclass
from typing import NamedTuple

MAX_LABELS = 20_000
MAX_LABEL_CHARACTERS = 300
MAX_TEXT_CHARACTERS = 1_000_000

_WORD_BREAK = re.compile(r"[_\s]+|(?<=[a-z])(?=[A-Z][a-z])")


@dataclass(frozen=True, slots=True)
class Label:
    """`name` is literal: it comes back exactly as typed."""

    name: str
    description: str = ""


@dataclass(frozen=True, slots=True)
class Example:
    """A message with its right label. `time` is in seconds since 1970, where the file has a time column."""

    text: str
    label: str
    time: float | None = None


def spoken(name: str) -> str:
    """A label's name as words, which models read better: `card_arrival` is `card arrival`."""
    return _WORD_BREAK.sub(" ", name).strip() or name


class Columns(NamedTuple):
    """The columns that a fit read."""

    texts: tuple[str, ...] = ()
    label: str | None = None
    exclusive: bool = False
    """The file had a subject or a body beside `texts`, which the user left out."""


UNFITTED = Columns()
