"""Every use of vLLM's offline interface. Importing this module needs vLLM."""

import atexit
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest

from triage_router.models.language.base.adapter import check_adapter, served_rank
from triage_router.models.language.base.backend import ANSWER_CUE, Prompt
from triage_router.models.language.base.chat import ChatFormat
from triage_router.models.language.base.trie import LabelTrie
from triage_router.models.language.local.model import resolve_revision
from triage_router.policies.spec.language import LanguageSpec

Tokens: TypeAlias = tuple[int, ...]

_AS_LONG_AS_FITS = -1


@dataclass(frozen=True, slots=True)
class Engine:
    llm: Any
    chat: ChatFormat
    revision: str
    adapter: Any

    @classmethod
    def start(cls, spec: LanguageSpec, adapter: Path | None, revision: str | None) -> Self:
        revision = resolve_revision(spec.model, revision)
        folder = Path(spec.model).expanduser()
        settings: dict[str, Any] = (
            {"model": str(folder)}
            if folder.is_dir()
            else {"model": spec.model, "revision": revision, "tokenizer_revision": revision}
        )
        request = None
        if adapter is not None:
            check_adapter(adapter)
            settings |= {"enable_lora": True, "max_lora_rank": served_rank(spec)}
            request = LoRARequest(lora_name=spec.name, lora_int_id=1, lora_path=str(adapter.resolve()))
        llm = LLM(dtype=spec.precision, max_model_len=_AS_LONG_AS_FITS, **settings)
        # At exit, multiprocessing may wait for the engine's process before vLLM has told it to stop.
        shutdown = weakref.WeakMethod(llm.llm_engine.engine_core.shutdown)
        atexit.register(lambda: (stop := shutdown()) and stop())
        return cls(llm, ChatFormat.of(llm.get_tokenizer()), revision, request)

    def score(self, prompts: Sequence[Prompt]) -> list[tuple[float, ...] | None]:
        """The log probability of each answer, or None for a prompt that overflows the window.

        A grammar would admit every tokenisation of a label and give no probability for it. So each node of
        the trie is a request for one token, and the prefix cache spares reading the prompt again.
        """
        tries = [self._trie(prompt) for prompt in prompts]
        starts = self._starts(prompts, tries)
        wanted: dict[Tokens, set[int]] = {}
        for place, start in starts.items():
            for path in tries[place].paths:
                for depth, token in enumerate(path):
                    wanted.setdefault(start + path[:depth], set()).add(token)
        asks = [
            SamplingParams(temperature=0, max_tokens=1, logprob_token_ids=sorted(tokens), detokenize=False)
            for tokens in wanted.values()
        ]
        outputs = dict(zip(wanted, self._generate(list(wanted), asks), strict=True))

        def whole(start: Tokens, path: Tokens) -> float:
            steps = (outputs[start + path[:depth]].logprobs[0][token] for depth, token in enumerate(path))
            return float(sum(step.logprob for step in steps))

        return [
            tuple(whole(starts[place], path) for path in trie.paths) if place in starts else None
            for place, trie in enumerate(tries)
        ]

    def _trie(self, prompt: Prompt) -> LabelTrie:
        build = LabelTrie.of_letters if prompt.lettered else LabelTrie.build
        return build(prompt.answers, self.chat, after=ANSWER_CUE if prompt.reasoning else "")

    def _starts(self, prompts: Sequence[Prompt], tries: Sequence[LabelTrie]) -> dict[int, Tokens]:
        """What comes before the answer, for the prompts that fit. One that did not would fail its batch."""
        cue = self.chat.plain(ANSWER_CUE)
        starts = {}
        for place, (prompt, trie) in enumerate(zip(prompts, tries, strict=True)):
            turn = self.chat.turn(prompt.prefix + prompt.body)
            if len(turn) + prompt.reasoning + len(cue) + trie.depth <= self.llm.model_config.max_model_len:
                starts[place] = turn
        reasoning = [place for place in starts if prompts[place].reasoning]
        asks = [
            SamplingParams(
                temperature=0, max_tokens=prompts[place].reasoning, stop_token_ids=[self.chat.end_of_turn]
            )
            for place in reasoning
        ]
        thoughts = self._generate([starts[place] for place in reasoning], asks)
        for place, thought in zip(reasoning, thoughts, strict=True):
            written = [token for token in thought.token_ids if token not in self.chat.reserved]
            starts[place] += (*written, *cue)
        return starts

    def _generate(self, inputs: Sequence[Tokens], asks: list[Any]) -> list[Any]:
        if not inputs:
            return []
        prompts = [{"prompt_token_ids": list(tokens)} for tokens in inputs]
        results = self.llm.generate(prompts, asks, use_tqdm=False, lora_request=self.adapter)
        return [result.outputs[0] for result in results]
