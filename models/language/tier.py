"""What the `options` and `generative` tiers have in common."""

import copy
import shlex
import shutil
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

from triage_router.models.base.slots import Slots
from triage_router.models.base.tier import Context, Query, Tier, Training
from triage_router.models.language.backends import build_backend
from triage_router.models.language.base import wording
from triage_router.models.language.base.adapter import served_name, served_rank
from triage_router.models.language.base.backend import Backend, Likelihoods, Picked, Prompt, Usage
from triage_router.models.language.base.precision import settle
from triage_router.models.language.base.wording import PromptSettings, Room, excerpt
from triage_router.models.language.call_cache import CallCache
from triage_router.models.language.server.variables import check_variables
from triage_router.policies.base.cache import cache_folder
from triage_router.policies.base.errors import ModelError
from triage_router.policies.base.files import copy_folder
from triage_router.policies.base.results import Choice, Failure, Result, Scores
from triage_router.policies.spec.language import LanguageSpec
from triage_router.policies.spec.section import digest

OwnSpec = TypeVar("OwnSpec", bound=LanguageSpec, covariant=True)

_ADAPTER = "adapter"
_CHARACTERS_A_TOKEN = 4
_MEASURED = 1000


class LanguageTier(Tier, Generic[OwnSpec]):
    """Scores every candidate that it is given. `spec.candidates` is for the caller to apply."""

    reworded: ClassVar[str] = (
        "Read the message, and name the label that best describes what its writer wants."
    )
    """Another way to ask the tier's question. A robust tier answers both alike."""

    def __init__(self, spec: OwnSpec, connect: Callable[[], Backend], fitted_on: str | None = None) -> None:
        self.spec, self.settings = spec, wording.SETTINGS
        self._connect = connect
        self._fitted_on = fitted_on
        self._verified = fitted_on is None
        self._connecting = threading.Lock()
        self._connected: Backend | None = None
        self._adapter: Path | None = None
        self._cache: CallCache | None = None
        self._backwards = False
        self._used: deque[Usage] = deque(maxlen=_MEASURED)

    @classmethod
    def connect(
        cls, spec: Any, adapter: Path | None = None, identity: str | None = None, slots: Slots | None = None
    ) -> Self:
        """Nothing loads until it is used. Given a fit's `identity`, the tier answers with no other model."""
        if spec.server:
            check_variables(spec.name, spec.server)
        tier = cls(spec, partial(build_backend, spec, adapter, identity, slots), identity)
        tier._adapter = adapter
        return tier

    @classmethod
    def settle(cls, spec: LanguageSpec) -> LanguageSpec:
        if spec.server:
            return spec
        from triage_router.models.language.local.model import resolve_revision

        # A misspelt name is refused now, and not after the earlier tiers have been fitted.
        resolve_revision(spec.model, None)
        folder = Path(spec.model).expanduser()
        return settle(spec).model_copy(update={"model": str(folder.resolve())} if folder.is_dir() else {})

    @classmethod
    def fit(cls, spec: LanguageSpec, training: Training) -> Self:
        adapter, identity = training.folder / _ADAPTER if spec.lora else None, training.identity
        if (
            adapter
            and training.keep_tuning
            and isinstance(training.earlier, cls)
            and training.earlier._adapter
        ):
            copy_folder(training.earlier._adapter, adapter)
        elif adapter:
            cls.connect(spec)._tune(training, adapter)
            # A server knows an adapter by its weights, so a new adapter is a new identity.
            identity = None
        tier = cls.connect(spec, adapter, identity)
        if adapter and training.keep_tuning and isinstance(training.earlier, cls):
            # An adapter has learned the wording that it was tuned on.
            tier.settings = training.earlier.settings
        tier._announce_calls(training)
        if identity is None:
            training.progress.start(f"Loading {spec.model}")
            identity = tier.identity()
        tier._cache = CallCache(spec, identity, adapter)
        return tier

    def save(self, folder: Path) -> None:
        """The adapter, if there is one, was written by `fit`."""
        self.settings.save(folder)

    @classmethod
    def load(cls, spec: LanguageSpec, context: Context) -> Self:
        # After an edit of these the model is meant to differ, and the certificate is void anyway.
        edited = spec.differs(context.fitted, "model", "backend", "precision", "lora")
        adapter = context.folder / _ADAPTER if spec.lora else None
        tier = cls.connect(spec, adapter, None if edited else context.identity, context.slots)
        tier.settings = PromptSettings.load(context.folder)
        return tier

    def folds(self, spec: Any, training: Training) -> Sequence[Tier]:
        return [self]

    @property
    def room(self) -> Room:
        return Room(self.spec.max_characters, self.settings.note_characters)

    @property
    def lists_candidates(self) -> bool:
        return True

    def _tune(self, training: Training, out: Path) -> None:
        from triage_router.models.language.local.lora import tune_adapter

        spec, samples, progress = self.spec, training.samples, training.progress
        worded = {label.name: label.wording for label in training.labels}
        queries = (
            training.queries(samples) if self.lists_candidates else [Query(it.text, ()) for it in samples]
        )
        examples = [(query, worded[sample.label]) for query, sample in zip(queries, samples, strict=True)]
        # Leaves out the tier's name and place, so that policies which tune alike share one run.
        shaping = spec.model_dump(include={"kind", "model", "instruction", "lora"})
        run = cache_folder("tuning") / digest(
            [shaping, training.seed, [(it.text, own) for it, own in examples]]
        )
        tune_adapter(
            spec,
            self.training_prompt,
            self.room,
            examples,
            out,
            checkpoint=run,
            seed=training.seed,
            progress=progress,
        )
        if spec.server:
            # The fit stops unless the server has this adapter, and takes `out` with it.
            kept = shutil.copytree(out, run / _ADAPTER, dirs_exist_ok=True)
            module = shlex.quote(f"{served_name(spec, out)}={kept}")
            progress.note(
                f"The server of tier {spec.name} needs its adapter: start vLLM with --enable-lora "
                f"--max-lora-rank {served_rank(spec)} --lora-modules {module}. If it lacks that now, restart it "
                "and repeat this fit, which will not tune again."
            )

    def _announce_calls(self, training: Training) -> None:
        """Says what a server is about to be asked, and caps the calls."""
        if self.spec.server is None:
            return
        (read, written), messages = self.tokens(training.tune), training.messages
        calls, cap = messages * self.spec.calls_a_message, self.spec.server.max_fit_calls
        if messages:
            training.progress.note(
                f"Tier {self.spec.name} expects up to {calls:,} calls to its server and a few probes, with about "
                f"{round(read * messages):,} prompt tokens and {round(written * messages):,} reply tokens. The "
                f"cap is {cap:,} calls (max_fit_calls)."
            )
        cast(Any, self.backend).limit_calls(cap)

    def tokens(self, batch: Sequence[Query]) -> tuple[float, float]:
        """As the server has counted them so far, or else by the length of the prompts."""
        if used := list(self._used):
            total = sum(used, Usage())
            return total.prompt_tokens / len(used), total.reply_tokens / len(used)
        batch = batch[:: len(batch) // _MEASURED + 1]
        prompts, messages = self.prompts(batch), max(len(batch), 1)
        read = sum(len(prompt.prefix + prompt.body) for prompt in prompts) / _CHARACTERS_A_TOKEN
        written = sum(it.reasoning + max(map(len, it.answers)) // _CHARACTERS_A_TOKEN + 1 for it in prompts)
        return read / messages, written / messages

    @property
    def backend(self) -> Backend:
        with self._connecting:
            if self._connected is None:
                self._connected = self._connect()
            return self._connected

    def identity(self) -> str:
        """Loads or probes the model. Raises `ModelError` if it is unusable, or not the one fitted."""
        if self._cache:
            return self._cache.identity
        found = self.backend.identity()
        if self._fitted_on not in (None, found):
            raise ModelError(
                f"Tier {self.spec.name} was fitted on {self.spec.model} as `{self._fitted_on}`, and now "
                f"finds `{found}`. Restore that model, or fit the router again."
            )
        self._verified = True
        return found

    def variants(self) -> dict[str, Tier]:
        own = self.spec.instruction
        reworded, reordered = copy.copy(self), copy.copy(self)
        reworded._connect = reordered._connect = lambda: self.backend
        instruction = f"Read the message with care. {own}" if own else self.reworded
        reworded.spec = self.spec.model_copy(update={"instruction": instruction})
        reordered._backwards = True
        return {"reworded_prompt": reworded} | (
            {"reordered_options": reordered} if self.lists_candidates else {}
        )

    def prompts(self, batch: Sequence[Query]) -> list[Prompt]:
        """What `score` would send first, without loading anything."""
        return [prompt for query in batch for prompt in self.word(query, self.room)]

    def score(self, batch: Sequence[Query]) -> list[Result]:
        if self._backwards:
            results = self._ask([replace(query, candidates=query.candidates[::-1]) for query in batch])
            return [
                replace(it, views={name: view[::-1] for name, view in it.views.items()})
                if isinstance(it, Scores)
                else it
                for it in results
            ]
        if self._cache is None:
            return self._ask(batch)
        results = self._cache.score(batch, self.prompts, self._ask)
        self.ms = self._cache.ms
        return results

    def _ask(self, batch: Sequence[Query]) -> list[Result]:
        if not batch:
            return []
        try:
            if not self._verified:
                self.identity()
            return self._score(batch, [self.room] * len(batch))
        except ModelError as error:
            return [Failure("tier_unavailable", str(error))] * len(batch)

    @abstractmethod
    def word(self, query: Query, room: Room) -> list[Prompt]:
        """The prompts for one message."""

    @abstractmethod
    def training_prompt(self, query: Query, right: str, room: Room) -> tuple[Prompt, int] | None:
        """A prompt to tune on and the position of its right answer, unless it has none."""

    @abstractmethod
    def _read(self, query: Query, replies: Sequence[Likelihoods | Picked]) -> Result: ...

    def _must_read(self, query: Query, room: Room) -> list[str]:
        """The message first."""
        return [excerpt(query.text, room.message)]

    def _as_read(self, result: Scores | Choice, query: Query, room: Room) -> Result:
        texts = self._must_read(query, room)
        lost = list(map(self.backend.unknown, texts))
        if any(2 * count > len("".join(text.split())) for text, count in zip(texts, lost, strict=True)):
            return Failure("unreadable", f"{self.spec.model} cannot read the script of this text.")
        return replace(result, unread=max(len(query.text) - room.message, 0) + lost[0])

    def _score(self, batch: Sequence[Query], rooms: Sequence[Room]) -> list[Result]:
        asked = [self.word(query, room) for query, room in zip(batch, rooms, strict=True)]
        replies = iter(self.backend.answer([prompt for prompts in asked for prompt in prompts]))
        results: list[Result] = []
        retries: dict[int, Room] = {}
        for place, (query, room, prompts) in enumerate(zip(batch, rooms, asked, strict=True)):
            own = list(islice(replies, len(prompts)))
            failure = next((reply for reply in own if isinstance(reply, Failure)), None)
            answered = [it for it in own if not isinstance(it, Failure)]
            if (used := sum((it.usage for it in answered), Usage())).prompt_tokens:
                self._used.append(used)
            result = failure or self._read(query, answered)
            if isinstance(result, Scores | Choice):
                result = self._as_read(result, query, room)
            # Only the back end can count tokens, so it is asked again with less.
            elif result.reason == "too_long" and (smaller := room.smaller(len(query.text))):
                retries[place] = smaller
            results.append(result)
        if retries:
            again = self._score([batch[place] for place in retries], list(retries.values()))
            for place, result in zip(retries, again, strict=True):
                results[place] = result
        return results
