"""Embeddings that come from outside the router: from a Python function, or from an OpenAI-compatible endpoint."""

import json
import os
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import entry_points
from typing import Any, TypeAlias

import numpy as np

from triage_router.policies.base.errors import InputError, ModelError
from triage_router.policies.proof.calibration import Array

Embed: TypeAlias = Callable[[list[str]], Any]
"""From texts to one vector for each."""

ENTRY_POINTS = "triage_router.encoders"
KEY, MOVED = "TRIAGE_EMBEDDING_API_KEY", "TRIAGE_EMBEDDING_URL"
TEXTS_A_CALL = 64
_FUNCTION = "function:"
_SECONDS, _PAUSES = 60, (0.0, 0.5, 2.0)
_FUNCTIONS: dict[str, Embed] = {}


class EncoderUnavailable(ModelError):
    """While routing, its messages go to review."""


def is_external(name: str) -> bool:
    return name.startswith((_FUNCTION, "http://", "https://"))


def name_function(function: Embed, name: str | None = None) -> str:
    """Makes the function known to this process, under a stored router's `name` or a new one.

    A router folder holds only that name. It never says what to import, since it may be someone else's.
    """
    name = name or f"{_FUNCTION}{getattr(function, '__name__', 'embed')}#{secrets.token_hex(4)}"
    if not name.startswith(_FUNCTION):
        raise InputError(f'This router was fitted on the encoder "{name}", so it takes no function.')
    _FUNCTIONS[name] = function
    return name


def known_function(name: str) -> Embed | None:
    return _FUNCTIONS.get(name)


def embedder(name: str) -> Callable[[Sequence[str]], Array]:
    """What it returns checks the vectors, and raises `EncoderUnavailable`."""
    embed = _function(name) if name.startswith(_FUNCTION) else _endpoint(name)

    def checked(texts: Sequence[str]) -> Array:
        try:
            vectors = np.array(embed(list(texts)), np.float32)
        except EncoderUnavailable:
            raise
        # The function is the user's, and its error's own words may quote a message.
        except Exception as error:
            raise EncoderUnavailable(f"The encoder {name} raised {type(error).__name__}.") from error
        if (
            vectors.ndim != 2
            or len(vectors) != len(texts)
            or not vectors.size
            or not np.isfinite(vectors).all()
        ):
            raise EncoderUnavailable(
                f"The encoder {name} gave an array of shape {vectors.shape} for {len(texts)} texts. It must "
                "give one vector of finite numbers for each."
            )
        return vectors

    return checked


def _function(name: str) -> Embed:
    plain = name.removeprefix(_FUNCTION).partition("#")[0]
    found = _FUNCTIONS.get(name) or next(
        (it.load() for it in entry_points(group=ENTRY_POINTS, name=plain)), None
    )
    if found is None:
        raise ModelError(
            f'This router embeds with your function "{plain}". Pass it again, with Router.load(DIR, encoder={plain}).\n'
            f'For the commands, make it an entry point named "{plain}" in the group {ENTRY_POINTS}.'
        )
    return found


def _endpoint(name: str) -> Embed:
    import httpx

    url, _, model = name.partition("#")
    if not model or set(url) & set("@?"):
        raise InputError(
            "An embeddings endpoint is given as URL#MODEL, such as https://api.openai.com/v1#text-embedding-3-small. "
            f"The URL is saved with the router, so it may hold no password or query. Put a key in {KEY}."
        )
    url = f"{(os.environ.get(MOVED) or url).rstrip('/').removesuffix('/embeddings')}/embeddings"
    key = os.environ.get(KEY, "").strip()
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    client = httpx.Client(timeout=_SECONDS, headers=headers)

    def embed(texts: list[str]) -> Any:
        body, cause = (
            json.dumps({"model": model, "input": [text or "-" for text in texts]}),
            "could not be reached",
        )
        for pause in _PAUSES:
            time.sleep(pause)
            with suppress(httpx.TransportError):
                reply = client.post(url, content=body)
                if reply.is_success:
                    return [
                        it["embedding"] for it in sorted(reply.json()["data"], key=lambda it: it["index"])
                    ]
                cause = f"answered {reply.status_code}"
                if reply.status_code < 500 and reply.status_code != 429:
                    break
        raise EncoderUnavailable(
            f"The embeddings endpoint {url} {cause}. Check it, the model's name, and {KEY}."
        )

    return embed
