"""What could stall the service: a message, a large request, a full Redis, a failover."""

import asyncio
import gzip
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from service_fixtures import EASY, needs_redis
from service_rig import read_feed, submit_all, wait_until

from triage_router.queues.store import Store
from triage_router.service.base.batcher import Batcher
from triage_router.tasks.label.cascade import LabelCascade

pytest_plugins = ["service_fixtures"]


@pytest.fixture
def stuck(monkeypatch):
    """The first tier hangs on any text with "hemlock", until the test ends or sets this event."""
    begin, freed = LabelCascade.begin, threading.Event()

    def hang(self, states):
        if any("hemlock" in state.text for state in states):
            freed.wait()
        return begin(self, states)

    monkeypatch.setattr(LabelCascade, "begin", hang)
    yield freed
    freed.set()


def test_a_million_combining_marks_get_a_result(start):
    service = start()
    body = gzip.compress(
        json.dumps(
            {"id": 1, "text": "a" + "\u0301" * 495_000 + "\u0316" * 495_000}, ensure_ascii=False
        ).encode()
    )
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    assert service.http.post("/v1/messages", content=body, headers=headers).status_code == 202
    assert service.result(1)["status"] == "review"


def test_a_message_that_hangs_a_worker_is_dead_lettered_and_its_neighbours_finish(stuck, start):
    service = start(hang=1.5, reclaim=1)
    submit_all(service.http, [EASY, "hemlock", EASY])
    assert service.http.get("/readyz").status_code == 200
    results = {it["id"]: it for it in read_feed(service.http, 3, 60)}
    assert [results[name]["status"] for name in "012"] == ["decided", "dead", "decided"]
    assert "--hang" in results["1"]["error"]
    stuck.set()
    assert service.settle(EASY)["status"] == "decided"
    assert [it["kind"] for it in service.http.get("/v1/status").json()["problems"]] == ["dead_letters"]


@needs_redis
def test_a_message_that_freezes_the_whole_process_ends_it_and_is_dead_lettered(start, fitted, rig):
    freezing = (
        "import re; from triage_router.tasks.label.cascade import LabelCascade as it; begin = it.begin\n"
        "it.begin = lambda self, states: re.match('(a+)+b', states[0].text) or begin(self, states)\n"
        "from triage_router.cli import main; main()"
    )
    url = rig.redis().url
    service = start(store=Store.connect(url), workers=False, reclaim=0.5, attempts=1)
    worker = rig.run([sys.executable, "-c", freezing, "worker", fitted, "--redis", url, "--hang", 0.5])
    worker.wait_for("Working")
    service.send("a" * 80, id=1)
    assert worker.popen.wait(60) == 1
    service.node.pool.start()
    assert service.result(1)["status"] == "dead"


def test_a_short_request_passes_a_long_one_and_a_deadline_holds_behind_it(stuck, start):
    service = start(workers=False)
    with ThreadPoolExecutor() as callers:
        batch = {"messages": [{"text": "hemlock " * 1000}] * 2}
        waiting = callers.submit(service.http.post, "/v1/route/batch", json=batch)
        wait_until(lambda: service.metric("triage_http_requests_in_flight") == 2)
        assert service.route(EASY)["outcome"] == "decided"
        assert service.route(EASY * 100, deadline_ms=300)["reason"] == "deadline"
        stuck.set()
        assert waiting.result().status_code == 200


def test_requests_share_a_tier_by_size():
    batches = []

    async def run():
        line = Batcher("sized", lambda it: batches.append(it) or it, 1, 64, 99, size=int, batch_size=100)
        await asyncio.gather(*line.submit([60, 61, 300]), *line.submit([5, 6]))

    asyncio.run(run())
    assert batches == [[5, 6, 60], [61], [300]]


@pytest.mark.parametrize(
    ("path", "wrap"),
    [
        ("/v1/route", lambda many: many),
        ("/v1/messages/batch", lambda many: {"messages": [many]}),
        ("/v1/review/1", lambda many: {"revision": "a", "label": None, "outputs": many}),
        ("/v1/systemone", lambda many: {"state": "a", "questions": many}),
    ],
)
def test_a_body_of_very_many_fields_is_refused_with_one_error(start, path, wrap):
    reply = start(workers=False).http.post(path, json=wrap({f"{at:x}": 0 for at in range(280_000)}))
    assert reply.status_code == 422
    assert ["280,000 entries" in it["msg"] for it in reply.json()["detail"]] == [True]


@needs_redis
def test_all_that_a_small_redis_accepted_finishes_and_a_full_one_is_loud(start, rig, texts, caplog):
    redis = rig.redis()
    redis.client.config_set("maxmemory", redis.client.info("memory")["used_memory"] + 2_500_000)
    service, accepted = start(store=Store.connect(redis.url), workers=False), 0
    batch = {"messages": [{"text": text} for text in texts[:20]]}
    while (reply := service.http.post("/v1/messages/batch", json=batch)).status_code == 202:
        accepted += 20
    assert (reply.status_code, "memory" in reply.text, "nearly out of memory" in caplog.text) == (
        429,
        True,
        True,
    )
    assert 100 < accepted < 1000

    redis.client.config_set("maxmemory", 1)
    assert service.http.get("/readyz").json() == {"detail": "Redis is out of memory."}
    service.node.pool.start()
    assert len(read_feed(service.http, accepted, 60)) == accepted
    assert service.metric("triage_problem", kind="memory") == 1


@needs_redis
def test_a_demoted_redis_is_not_ready_and_connections_go_to_the_new_one(start, rig):
    sockets = [rig.path("socket") for _ in range(2)]
    old, new = (rig.redis("--unixsocket", it) for it in sockets)
    (address := rig.path("address")).symlink_to(sockets[0])
    service = start(store=Store.connect(f"unix://{address}"))
    service.settle(EASY)
    old.client.replicaof("127.0.0.1", new.port)
    assert service.http.get("/readyz").status_code == 503
    address.unlink()
    address.symlink_to(sockets[1])
    wait_until(lambda: service.send(EASY, id=1).status_code == 202)
    assert (service.result(1)["status"], service.http.get("/readyz").status_code) == ("decided", 200)


@needs_redis
def test_through_sentinel_a_failover_loses_nothing_and_an_unconfirmed_write_is_no_202(start, rig):
    redis = rig.replicated()
    service = start(store=Store.connect(f"{redis.url}?replicas=1"))
    submit_all(service.http, [EASY] * 50)
    redis.fail_over()
    wait_until(lambda: service.send(EASY, id="after").status_code == 202)
    assert len({it["id"] for it in read_feed(service.http, 51, 60)}) == service.stats.totals["finished"] == 51
    for server in redis.servers:
        if server is not redis.primary:
            server.stop()
    time.sleep(0.1)
    assert "replicas confirmed" in service.send(EASY).json()["detail"]
