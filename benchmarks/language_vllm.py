"""Invalid labels from vLLM on Banking77's test messages, and its scores beside those of transformers.

With --url it asks that server, and without it runs vLLM in this process. Each message has five candidates,
found from the labels' names. With --adapter, a server must serve that folder under the name `tuned`.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from language_runs import arguments, fit, label_names, language_tier, shuffled
from scipy.special import softmax

from triage_router.models.base.tier import Candidate, Query
from triage_router.models.language.backends import build_backend
from triage_router.models.language.base.backend import Likelihoods, Reply
from triage_router.policies.base.results import Failure
from triage_router.policies.base.vocabulary import spoken
from triage_router.policies.spec.language import GenerativeSpec, OptionsSpec


def queries(data: Path, size: int) -> list[Query]:
    texts = [message.text for message in shuffled(data / "test.csv")[:size]]
    decisions = fit("fast", labels=label_names(data)).route(texts)
    return [
        Query(text, tuple(Candidate(it.label, spoken(it.label)) for it in decision.candidates[:5]))
        for text, decision in zip(texts, decisions, strict=True)
    ]


def agreement(ours: Sequence[Reply], theirs: Sequence[Reply]) -> str:
    left, right = ([softmax(reply.logs) for reply in replies] for replies in (ours, theirs))
    gaps = [np.abs(one - other).max() for one, other in zip(left, right, strict=True)]
    same = sum(one.argmax() == other.argmax() for one, other in zip(left, right, strict=True))
    return (
        f"the same first choice for {same} of {len(gaps)}; a message's largest gap in probability is "
        f"{np.mean(gaps):.4f} on average and {max(gaps):.4f} at most"
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("model", help="a hub name or a folder, which is also the server's name for it")
    parser.add_argument("--url")
    parser.add_argument("--adapter", type=Path)
    parser.add_argument("--kind", action="append", choices=["options", "generative"])
    parser.add_argument("--precision", default="bfloat16", help="of vLLM in this process")
    parser.add_argument("--size", type=int, default=500)
    parser.add_argument("--compare", type=int, default=100, help="how many also go to transformers")
    asked = parser.parse_args()
    batch = queries(asked.data / "banking77", asked.size)
    shared = {"name": "large", "model": asked.model, "examples": 0, "lora": {} if asked.adapter else None}
    server = {"urls": [asked.url], "adapter_name": "tuned", "max_in_flight": 8, "timeout": 600}
    where = {"backend": "server", "server": server} if asked.url else {"backend": "vllm"}
    backend = build_backend(GenerativeSpec(**shared, **where, precision=asked.precision), asked.adapter)
    print(backend.identity(), flush=True)
    for kind in asked.kind or ["options", "generative"]:
        spec = (OptionsSpec if kind == "options" else GenerativeSpec)(**shared, precision="float32")
        prompts = language_tier(spec).prompts(batch)
        replies = backend.answer(prompts)
        failures = [reply for reply in replies if isinstance(reply, Failure)]
        print(f"{kind}: {len(failures)} of {len(replies)} invalid or failed", *set(failures), flush=True)
        if all(isinstance(reply, Likelihoods) for reply in replies):
            ours, compared = replies[: asked.compare], prompts[: asked.compare]
            references = {"transformers in float32": asked.adapter}
            if asked.adapter:
                references["transformers without the adapter"] = None
            for name, adapter in references.items():
                theirs = build_backend(spec, adapter).answer(compared)
                print(f"  against {name}: {agreement(ours, theirs)}", flush=True)


if __name__ == "__main__":
    main()
