"""Seeded ways to disguise a post, as people do to get it past a filter."""

import html
import random
import re
from collections.abc import Callable

_LEET = str.maketrans("aeiost", "431057")
_SIGNS = str.maketrans("aisoe", "@!$03")
_CYRILLIC = str.maketrans("aceiopxysABCEHKMOPTX", "асеіорхуѕАВСЕНКМОРТХ")
_EMOJI = ("😂", "🌸", "✨", "👍", "🙏", "🎉")
_CODES = (":joy:", ":cherry_blossom:", ":sparkles:", ":thumbsup:", ":pray:", ":tada:")

Trick = Callable[[str, random.Random], str]


def disguise(post: str, trick: Trick, chance: random.Random) -> str:
    """Every word is disguised, but not links and handles, which would stop working."""
    parts = re.split(r"(https?://\S+|@\w+)", html.unescape(post))
    return "".join(part if at % 2 else trick(part, chance) for at, part in enumerate(parts))


def _each_word(change: Trick, shortest: int = 1) -> Trick:
    return lambda text, chance: re.sub(rf"[A-Za-z]{{{shortest},}}", lambda it: change(it[0], chance), text)


def _half(table: dict[int, int]) -> Trick:
    return lambda word, chance: "".join(it.translate(table) if chance.random() < 0.5 else it for it in word)


def _inside(word: str, chance: random.Random) -> str:
    at = chance.randrange(1, len(word))
    return word[:at] + chance.choice(_EMOJI) + word[at:]


TRICKS: dict[str, Trick] = {
    "leetspeak": _each_word(lambda word, _: word.translate(_LEET)),
    "half in signs": _each_word(_half(_SIGNS)),
    "spaced letters": _each_word(lambda word, _: " ".join(word)),
    "dotted letters": _each_word(lambda word, _: ".".join(word)),
    "look-alike letters": _each_word(lambda word, _: word.translate(_CYRILLIC)),
    "emoji inside words": _each_word(_inside, 4),
    "emoji between words": lambda text, chance: re.sub(" ", lambda _: chance.choice(_EMOJI), text),
    "short codes": lambda text, chance: re.sub(" ", lambda _: f" {chance.choice(_CODES)} ", text),
}
