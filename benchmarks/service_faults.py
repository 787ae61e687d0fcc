"""Kills workers, Redis and the API, and stalls the model server, while messages pour in.

With --failover, Redis has two replicas and a Sentinel, and its primary is once killed for good.
Exits with 1 unless every accepted message ends with exactly one result, and the counts add up throughout.
"""

import json
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import httpx
from service_rig import (
    Rig,
    arguments,
    free_port,
    on_server,
    open_rig,
    read_texts,
    wait_until,
    with_tier,
)

from triage_router import Router
from triage_router.queues.stats import Stats, read_stats
from triage_router.queues.store import RedisUnavailable, Store

ROUND = ("worker", "worker", "worker", "redis", "api", "stall")
_LIMITS = ("--keep", "90s", "--max-waiting", 5000)
"""Results expire while the feed is read, so that a million messages fit in memory."""


class FaultRun:
    def __init__(self, rig: Rig, router: Path, workers: int, seed: int, replicas: int | None = None) -> None:
        """`replicas` is how many must confirm a write. With None, Redis has none."""
        self.random = random.Random(seed)
        self.redis = rig.redis(*Rig.DURABLE) if replicas is None else rig.replicated(*Rig.DURABLE)
        url = self.redis.url + ("" if replicas is None else f"?replicas={replicas}")
        self.model = rig.model_server()
        tier = on_server(self.model.url, timeout=1, retries=0, pause=0.5, max_in_flight=8)
        folder = with_tier(router, rig.path("router"), **tier)
        shared = (folder, "--redis", url, "--reclaim", 3, "--patience", 2)
        self.api = rig.triage("serve", *shared, "--port", free_port(), "--no-workers", *_LIMITS)
        self.workers = [rig.triage("worker", *shared) for _ in range(workers)]
        self.client = rig.client(self.api)
        self.store = Store.connect(url)
        self.accepted: set[str] = set()
        self.seen: Counter[str] = Counter()
        self.results: dict[str, set[str]] = {}
        self.reasons: Counter[str] = Counter()
        self.over = threading.Event()

    def send(self, messages: Sequence[dict]) -> None:
        """As a careful client does: again and again, with the same ids, until it is told 202."""
        while not self.over.is_set():
            try:
                status = self.client.post("/v1/messages/batch", json={"messages": messages}).status_code
            except httpx.TransportError:
                status = "no answer"
            self.seen[f"replies: {status}"] += 1
            if status == 202:
                self.accepted.update(message["id"] for message in messages)
                return
            time.sleep(0.2)

    def read_results(self) -> None:
        """Follows the feed until the run is over and nothing is left."""
        query: dict = {"limit": 1000}
        while True:
            last = self.over.is_set()
            try:
                page = self.client.get("/v1/results", params=query).raise_for_status().json()
            except httpx.HTTPError:
                page = {"results": [], "cursor": query.get("after", "0-0")}
                last = False
            query["after"] = page["cursor"]
            for result in page["results"]:
                self.results.setdefault(result["id"], set()).add(result["event"])
                self.reasons[(result["decision"] or {}).get("reason", "dead")] += 1
                self.seen["escalated"] += len((result["decision"] or {}).get("trace", ())) > 1
            if last and not page["results"]:
                return
            time.sleep(0.2 * (len(page["results"]) < 1000))

    def stats(self) -> Stats | None:
        with suppress(RedisUnavailable):
            return read_stats(self.store)
        return None

    def audit(self) -> None:
        while not self.over.wait(0.05):
            promised = len(self.accepted)
            if stats := self.stats():
                totals = stats.totals
                adds_up = (
                    promised <= totals["accepted"] == totals["finished"] + totals["waiting"] + totals["dead"]
                )
                self.seen["readings"] += 1
                self.seen["readings that did not add up"] += not adds_up

    def taken(self) -> int:
        stats = self.stats()
        return sum(tier.taken for tier in stats.tiers) if stats else 0

    def inject(self, fault: str) -> None:
        self.seen[f"faults: {fault}"] += 1
        if fault == "stall":
            obey, self.model.on_message = self.model.on_message, lambda call: call.abandoned(30)
            time.sleep(self.random.uniform(2, 5))
            self.model.on_message = obey
            return
        with suppress(TimeoutError):
            self.seen["messages in workers' hands at a kill"] += wait_until(self.taken, 2, 0.002)
        if fault == "failover":
            self.redis.fail_over()
            return
        primary = getattr(self.redis, "primary", self.redis)
        victim = {"redis": primary, "api": self.api}.get(fault) or self.random.choice(self.workers)
        victim.stop()
        time.sleep(self.random.uniform(0.2, 1))
        victim.start()

    def run(self, texts: Sequence[str], count: int, faults: Sequence[str], batch: int = 5) -> dict:
        messages = [
            {"id": str(place), "text": text} for place, text in enumerate(islice(cycle(texts), count))
        ]
        faults = self.random.sample(faults, len(faults))
        with ThreadPoolExecutor(6) as threads:
            try:
                watchers = [threads.submit(self.audit), threads.submit(self.read_results)]
                for turn, fault in enumerate(faults):
                    for worker in self.workers:
                        worker.wait_for("Working")
                    share = messages[turn :: len(faults)]
                    point = len(self.accepted) + self.random.uniform(0.1, 0.5) * len(share)
                    sending = threads.map(
                        self.send, [share[at : at + batch] for at in range(0, len(share), batch)]
                    )
                    wait_until(partial(lambda wanted: len(self.accepted) >= wanted, point), 300, 0.002)
                    self.inject(fault)
                    list(sending)
                wait_until(lambda: (stats := self.stats()) and not stats.totals["waiting"], 1200)
            finally:
                self.over.set()
            for watcher in watchers:
                watcher.result()
        return {
            "sent": count,
            **read_stats(self.store).totals,
            "lost": len(self.accepted - self.results.keys()),
            "with more than one result": sum(len(events) > 1 for events in self.results.values()),
            **dict(sorted(self.seen.items())),
            "reasons": self.reasons,
        }


def held(report: dict) -> bool:
    broken = report["lost"] + report["with more than one result"] + report["readings that did not add up"]
    return not broken and report["sent"] == report["accepted"] == report["finished"] + report["dead"]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--messages", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3, help=f"Each has these faults: {', '.join(ROUND)}.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batch", type=int, default=5, help="Messages in a request.")
    parser.add_argument(
        "--failover", type=int, metavar="N", help="With N replicas to confirm each write: 1 or 0."
    )
    parser.add_argument(
        "--easy", action="store_true", help="Send mostly messages that need no encoder, for speed."
    )
    options = parser.parse_args()
    texts = read_texts(options.data)
    if options.easy:
        decisions = Router.load(options.router).route(texts)
        texts = [text for at, text in enumerate(texts) if at % 40 == 0 or decisions[at].trace[0].early]
    with open_rig() as rig:
        run = FaultRun(rig, options.router, 3, options.seed, options.failover)
        faults = ROUND * options.rounds + ("failover",) * (options.failover is not None)
        report = run.run(texts, options.messages, faults, options.batch)
    print(json.dumps(report, indent=1))
    sys.exit(not held(report))


if __name__ == "__main__":
    main()
