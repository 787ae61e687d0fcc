"""The service under load, from clients on the same cores.

throughput: 32 clients on POST /v1/route, in turns with the library's own bulk call.
saturated:  easy messages, alone and then while hard ones swamp a local generative tier.
overload:   ten times the library's rate on /v1/route and on /v1/messages.
sharing:    short messages, alone and then while batches of long ones keep arriving.
search:     GET /v1/search among 100,000 kept messages.
"""

import asyncio
import json
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np
import psutil
import uvloop
from service_rig import Rig, arguments, open_rig, read_texts, submit_all, with_policy, with_tier

from triage_router import Router
from triage_router.queues.records import decode_message
from triage_router.queues.store import Store
from triage_router.queues.work import Consumer, commit
from triage_router.store.folder import RouterFolder


@dataclass
class Load:
    """A bare HTTP client, since a full one would cost more than the service does."""

    port: int
    path: str
    seconds: list[float] = field(default_factory=list)
    statuses: Counter[str] = field(default_factory=Counter)

    async def client(
        self, bodies: Iterator[dict], until: float = np.inf, start: float = 0, every: float = 0
    ) -> None:
        await asyncio.sleep(start)
        due = time.perf_counter()
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            for body in bodies:
                started, content = time.perf_counter(), json.dumps(body).encode()
                writer.write(
                    b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
                    b"Content-Length: %d\r\n\r\n%s" % (self.path.encode(), len(content), content)
                )
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
                self.seconds.append(time.perf_counter() - started)
                status = head[9:12].decode()
                self.statuses[
                    status + " without Retry-After" * (status == "429" and b"retry-after" not in head)
                ] += 1
                due += every
                if max(due, time.perf_counter()) >= until:
                    break
                if every:
                    await asyncio.sleep(due - time.perf_counter())
            writer.close()
        except (OSError, EOFError) as error:
            self.statuses[type(error).__name__] += 1

    async def clients(
        self, number: int, bodies: Iterator[dict], seconds: float = np.inf, every: float = 0
    ) -> None:
        until = time.perf_counter() + seconds
        await asyncio.gather(
            *(self.client(bodies, until, every * at / number, every) for at in range(number))
        )

    def summary(self) -> dict:
        p50, p95 = np.percentile(self.seconds, [50, 95]) * 1000
        return {"p50_ms": round(p50, 1), "p95_ms": round(p95, 1), "replies": dict(self.statuses)}


def serve(rig: Rig, folder: Path, *options: object):
    redis = rig.redis(*Rig.DURABLE)
    api = rig.triage("serve", folder, "--redis", redis.url, "--port", 0, *options)
    return rig.client(api), psutil.Process(api.popen.pid), redis


def bulk_rate(router: Router, texts: Sequence[str]) -> float:
    started = time.perf_counter()
    router.route(texts)
    return len(texts) / (time.perf_counter() - started)


def throughput(rig: Rig, folder: Path, texts: list[str], options) -> dict:
    texts = texts[:: max(len(texts) // options.messages, 1)][: options.messages]
    router, port = Router.load(folder), serve(rig, folder)[0].base_url.port
    bulk_rate(router, texts[:256])
    uvloop.run(Load(port, "/v1/route").clients(32, ({"text": text} for text in texts[:256])))
    load, rates = Load(port, "/v1/route"), []
    for _ in range(3):
        library, started = bulk_rate(router, texts), time.perf_counter()
        uvloop.run(load.clients(32, ({"text": text} for text in texts)))
        rates.append((library, len(texts) / (time.perf_counter() - started)))
    library, service = np.median(rates, axis=0)
    ratios = [round(own / theirs, 2) for theirs, own in rates]
    return {
        "library_a_second": round(library),
        "service_a_second": round(service),
        "ratios": ratios,
    } | load.summary()


def saturated(rig: Rig, folder: Path, texts: list[str], options) -> dict:
    two_tiers = with_tier(folder, rig.path("router"), model=options.llm_model)
    first_only = with_policy(two_tiers, rig.path("router"), lambda policy: policy["tiers"].pop())
    sample = texts[:: max(len(texts) // 500, 1)]
    reasons = [decision.reason for decision in Router.load(first_only).route(sample)]
    easy, hard = (
        cycle(
            [
                {"text": text, "deadline_ms": 5000}
                for text, reason in zip(sample, reasons, strict=True)
                if reason == it
            ]
        )
        for it in ("confident", "unsure")
    )
    client = serve(rig, two_tiers)[0]
    alone, beside, swamping = (Load(client.base_url.port, "/v1/route") for _ in range(3))

    async def run() -> None:
        await alone.clients(4, easy, options.seconds / 2, every=0.1)
        crowd = asyncio.create_task(swamping.clients(64, hard, options.seconds))
        await asyncio.sleep(1)
        await beside.clients(4, easy, options.seconds - 1, every=0.1)
        await crowd

    uvloop.run(run())
    counted = [
        line for line in client.get("/metrics").text.splitlines() if line.startswith("triage_decisions")
    ]
    return {
        "easy_alone": alone.summary(),
        "easy_beside": beside.summary(),
        "hard": swamping.summary(),
        "by": counted,
    }


def overload(rig: Rig, folder: Path, texts: list[str], options) -> dict:
    capacity, size = bulk_rate(Router.load(folder), texts[:1000]), 50
    client, process, redis = serve(rig, folder, "--max-waiting", 2000, "--keep", 2)
    messages = ({"id": str(number), "text": text} for number, text in zip(count(), cycle(texts)))
    bodies = ({"messages": list(islice(messages, size))} for _ in count())
    report: dict = {"library_a_second": round(capacity)}

    async def run(load: Load) -> dict:
        clients, memory = 800, []
        sending = asyncio.create_task(
            load.clients(clients, bodies, options.seconds, clients * size / capacity / 10)
        )
        for _ in range(6):
            await asyncio.sleep(options.seconds / 6)
            memory.append((process.memory_info().rss, redis.client.info("memory")["used_memory"]))
        await sending
        service, stored = (np.array(memory).T / 2**20).round(1).tolist()
        offered = load.statuses.total() * size / options.seconds / capacity
        return {
            "times_the_library": round(offered, 1),
            "service_mib": service,
            "redis_mib": stored,
        } | load.summary()

    for path in ("/v1/route/batch", "/v1/messages/batch"):
        report[path] = uvloop.run(run(Load(client.base_url.port, path)))
    return report | {"ready_afterwards": client.get("/readyz").is_success}


def sharing(rig: Rig, folder: Path, texts: list[str], options) -> dict:
    port, chance = serve(rig, folder)[0].base_url.port, random.Random(0)
    short = ({"text": text, "deadline_ms": 500} for text in cycle(chance.sample(texts, len(texts))))
    batches = (
        {"messages": [{"text": " ".join(chance.choices(texts, k=200))[:8000]} for _ in range(32)]}
        for _ in count()
    )
    alone, beside, long = Load(port, "/v1/route"), Load(port, "/v1/route"), Load(port, "/v1/route/batch")

    async def run() -> None:
        await alone.clients(2, short, options.seconds / 2, every=0.1)
        await asyncio.gather(
            long.clients(2, batches, options.seconds), beside.clients(2, short, options.seconds, every=0.1)
        )

    uvloop.run(run())
    return {"short_alone": alone.summary(), "short_beside": beside.summary(), "long_batches": long.summary()}


def search(rig: Rig, folder: Path, texts: list[str], options) -> dict:
    """The oldest message is the one to find. The decisions are made once, and stored as the workers would."""
    client, _, redis = serve(rig, folder, "--no-workers")
    store, decisions = (
        Store.connect(redis.url),
        dict(zip(texts, Router.load(folder).route(texts), strict=True)),
    )
    worker = Consumer(store, RouterFolder.open(folder).plan.policy.tiers[0].name, "bench")
    submit_all(client, ["The Zürich aardvark", *islice(cycle(texts), 99_999)])
    while tasks := worker.read(500, 0.01):
        sent = [decode_message(task.message).text for task in tasks]
        commit(
            store,
            [
                (task, decisions.get(text, decisions[texts[0]]))
                for task, text in zip(tasks, sent, strict=True)
            ],
        )
    asked = [{"id": "0"}, {"q": "aardvark zürich"}, {"q": "card"}, {"label": "no such label"}]
    asked += [{"outcome": "review"}, {"outcome": "dead"}, {"until": "2020-01-01"}]
    replies = {
        json.dumps(query): client.get("/v1/search", params=query).raise_for_status() for query in asked
    }
    return {
        name: f"{len(it.json()['items'])} in {it.elapsed.total_seconds():.2f} s"
        for name, it in replies.items()
    }


def main() -> None:
    parts = {part.__name__: part for part in (throughput, saturated, overload, sharing, search)}
    parser = arguments(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--messages", type=int, default=1000, help="In each turn of throughput.")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--llm-model", default="google/flan-t5-base")
    options = parser.parse_args()
    with open_rig() as rig:
        report = parts[options.part](rig, options.router, read_texts(options.data), options)
    print("\n".join(f"{name}: {json.dumps(value)}" for name, value in report.items()))


if __name__ == "__main__":
    main()
