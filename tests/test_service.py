"""Workers, model servers that fail, deadlines and new versions, with the service in this process."""

import asyncio
import io
import logging
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from itertools import cycle, islice

import pytest
from server_fake import Call, hang, status
from service_fixtures import EASY, UNREADABLE, needs_redis
from service_rig import read_feed, submit_all, wait_until, with_policy

from triage_router import Router
from triage_router.models.language.server.retry_after import retry_after
from triage_router.queues.store import Store
from triage_router.service.base.batcher import Batcher
from triage_router.service.base.logs import start_logging
from triage_router.tasks.label.cascade import LabelCascade

pytest_plugins = ["service_fixtures"]


def test_two_tiers_decide_alike_in_the_library_over_http_and_in_the_queues(start, escalating, texts):
    def gist(decision):
        return (
            decision["label"],
            decision["reason"],
            [(step["tier"], step["label"]) for step in decision["trace"]],
        )

    folder = escalating()
    expected = [gist(decision.to_dict()) for decision in Router.load(folder).route(texts)]
    assert {len(trace) for _, _, trace in expected} == {1, 2}
    service = start(folder, store=Store.in_memory())
    assert [gist(service.route(text)) for text in texts] == expected
    submit_all(service.http, texts)
    results = sorted(read_feed(service.http, len(texts)), key=lambda result: int(result["id"]))
    assert [gist(result["decision"]) for result in results] == expected


def test_a_stalled_tier_holds_up_no_easy_message_and_no_deadline(start, escalating, model, hard):
    model.on_message = hang
    service = start(escalating(max_in_flight=2), max_requests=16)
    with ThreadPoolExecutor(6) as callers:
        waiting = [callers.submit(service.route, hard[0], deadline_ms=50_000) for _ in range(2)]
        wait_until(lambda: len(model.asked) == 2)
        assert service.route(hard[0], deadline_ms=100)["reason"] == "deadline"
        assert service.route(hard[0], deadline_ms=0)["candidates"]
        waiting += [callers.submit(service.route, hard[0], deadline_ms=50_000) for _ in range(4)]
        # They must be in the line first, or the next call could take the place of one.
        wait_until(lambda: service.metric("triage_http_requests_in_flight") == 7)
        wait_until(lambda: service.route(hard[0], deadline_ms=500)["reason"] == "tier_unavailable")
        submit_all(service.http, hard)
        assert service.route(EASY, deadline_ms=0)["outcome"] == service.settle(EASY)["status"] == "decided"
        late = service.settle(hard[0], deadline_ms=300)
        assert (late["status"], late["decision"]["reason"]) == ("review", "deadline")
        assert service.metric("triage_model_requests_in_flight") == 2
        service.server.should_exit = True
        assert {each.result()["outcome"] for each in waiting} == {"review"}


def test_a_swamped_tier_spends_its_time_on_callers_that_can_still_be_answered():
    async def crowd():
        line = Batcher("slow", lambda items: time.sleep(0.1) or items, threads=1, batch=1, room=99)

        async def call(number):
            await asyncio.sleep(number * 0.025)
            (answer,) = line.submit([number], asyncio.get_running_loop().time() + 0.4)
            return await asyncio.wait_for(answer, 0.4)

        return await asyncio.gather(*map(call, range(60)), return_exceptions=True)

    assert any(isinstance(answer, int) for answer in asyncio.run(crowd())[20:55])


def test_a_tier_with_slots_for_everyone_passes_over_nobody_after_one_slow_answer():
    async def burst():
        line = Batcher("slow", lambda items: time.sleep(items[0]) or items, threads=8, batch=1, room=99)
        await line.submit([0.1])[0]
        return await asyncio.wait_for(
            asyncio.gather(*line.submit([0] * 8, asyncio.get_running_loop().time() + 0.1)), 9
        )

    assert asyncio.run(burst()) == [0] * 8


def test_a_deadline_holds_with_no_worker(start):
    assert start(workers=False, queue_deadline=0.1).settle(EASY)["decision"]["reason"] == "deadline"


def test_a_failing_server_ends_in_review_and_a_short_outage_is_ridden_out(start, escalating, model, hard):
    folder = escalating(timeout=0.3, retries=0, pause=0)
    service = start(folder, patience=0.2, attempts=1)
    for fault in (status(500), status(429), hang):
        model.on_message = fault
        for decision in (service.route(hard[0]), service.settle(hard[0])["decision"]):
            assert (decision["outcome"], decision["label"], decision["reason"]) == (
                "review",
                None,
                "tier_unavailable",
            )
    patient, model.on_message, model.asked = start(folder, patience=60, attempts=1), status(500), []
    patient.send(hard[0], id="1")
    wait_until(lambda: len(model.asked) >= 3)
    model.on_message = Call.obey
    assert patient.result("1")["decision"]["trace"][1]["label"]


def test_the_cap_on_a_replica_holds_across_workers_and_callers(start, escalating, model, hard):
    model.on_message = lambda call: time.sleep(0.05) or call.obey()
    folder = escalating(max_in_flight=3)
    first = start(folder)
    second, many = start(folder, store=first.node.store), list(islice(cycle(hard), 24))
    submit_all(first.http, many)
    with ThreadPoolExecutor(8) as callers:
        decisions = list(callers.map(second.route, many))
    decisions += [result["decision"] for result in read_feed(first.http, len(many))]
    assert all(decision["trace"][1]["label"] for decision in decisions)
    assert model.peak == 3


@pytest.fixture
def logs():
    root, ours = logging.getLogger(), logging.getLogger("triage_router")
    handlers = root.handlers[:]
    with redirect_stderr(io.StringIO()) as written:
        start_logging("debug")
    yield written.getvalue
    root.handlers[:] = handlers
    ours.setLevel(logging.NOTSET)
    logging.captureWarnings(False)


def test_a_poison_message_is_dead_lettered_alone_and_its_text_is_told_nowhere(logs, start, monkeypatch):
    begin, tries = LabelCascade.begin, []

    def choke(self, states):
        if poison := [state.text for state in states if "hemlock" in state.text]:
            tries.append(len(states))
            raise ValueError(poison)
        return begin(self, states)

    monkeypatch.setattr(LabelCascade, "begin", choke)
    service = start()
    submit_all(service.http, [EASY, "hemlock", UNREADABLE])
    results = {result["id"]: result for result in read_feed(service.http, 3)}
    assert [results[name]["status"] for name in "012"] == ["decided", "dead", "review"]
    assert (tries, results["1"]["decision"]) == ([3, 1, 1, 1, 1, 1], None)
    assert results["1"]["error"].startswith("ValueError at")
    batch = service.http.post("/v1/route/batch", json={"messages": [{"text": "hemlock"}, {"text": EASY}]})
    assert [decision["reason"] for decision in batch.json()["decisions"]] == ["tier_unavailable", "confident"]
    told = logs() + service.http.get("/metrics").text + results["1"]["error"]
    assert "dead letter" in told
    assert not any(word in told for word in ("hemlock", "parcel"))


def test_an_error_that_nobody_awaited_is_logged_without_its_words(logs):
    async def forget():
        asyncio.get_running_loop().create_future().set_exception(ValueError("hemlock"))

    asyncio.run(forget())
    assert ("never retrieved" in logs(), "hemlock" in logs()) == (True, False)


def test_a_worker_that_is_slow_but_alive_keeps_its_message(start, escalating, model, hard):
    model.on_message = lambda call: time.sleep(1.5) or call.obey()
    assert start(escalating(), reclaim=1, attempts=1).settle(hard[0])["decision"]["trace"][1]["label"]
    assert len(model.asked) == 1


def test_a_drain_that_runs_out_gives_the_work_back(start, escalating, model, hard):
    model.on_message, folder = hang, escalating()
    stopping = start(folder, attempts=1)
    stopping.send(hard[0], id="1")
    wait_until(lambda: model.asked)
    stopping.node.close()
    assert stopping.http.get("/readyz").status_code == 503
    model.on_message = Call.obey
    assert start(folder, store=stopping.node.store, attempts=1, reclaim=600).result("1")["decision"]["trace"][
        1
    ]["label"]


def test_queued_messages_finish_on_their_version_while_a_label_is_retired(start, folder, few):
    Router.fit(few, preset="fast", estimate=True).save(folder)
    api, old = start(folder, workers=False), Router.load(folder)
    api.send(EASY, id="old")
    stop, statuses = threading.Event(), []

    def keep_asking():
        while not stop.wait(0.05):
            statuses.append(api.http.post("/v1/route", json={"text": EASY}).status_code)

    new = Router.fit([pair for pair in few if pair[1] != "order_tracking"], preset="fast", estimate=True)
    (asking := threading.Thread(target=keep_asking)).start()
    new.save(folder)
    wait_until(lambda: api.route(EASY)["version"] == new.version)
    stop.set()
    asking.join()
    assert set(statuses) == {200}
    start(folder, store=api.node.store)
    for decision, router in ((api.result("old")["decision"], old), (api.settle(EASY)["decision"], new)):
        assert (decision["version"], {it["label"] for it in decision["candidates"]}) == (
            router.version,
            set(router.labels),
        )


def test_a_broken_version_is_refused_and_a_message_keeps_its_thresholds(start, folder, fitted, router):
    service = start(folder, workers=False)
    service.send(EASY, id="before")

    def refusal(word):
        wait_until(lambda: word in (service.http.get("/v1/policy").json()["refused"] or ""))
        return service.route(EASY)["certificate"], service.metric("triage_policy_refused")

    good = (folder / "policy.yaml").read_text()
    (folder / "policy.yaml").write_text("tiers: [")
    assert refusal("not valid YAML") == (router.certificate, 1)
    broken = shutil.copytree(folder / "versions" / router.version, folder / "versions" / "v00000000000")
    (broken / "manifest.json").write_text(
        (broken / "manifest.json").read_text().replace(router.version, broken.name)
    )
    (broken / "entries.npz").write_bytes(b"cut short")
    (folder / "policy.yaml").write_text(good.replace(router.version, broken.name))
    assert refusal("damaged") == (router.certificate, 1)
    with_policy(fitted, folder, lambda policy: policy["tiers"][0].update(threshold=None))
    wait_until(lambda: service.route(EASY)["outcome"] == "review")
    assert (
        start(folder, store=service.node.store).result("before")["decision"]["certificate"]
        == router.certificate
    )


def test_a_message_whose_version_is_gone_says_so_as_a_dead_letter(start, few, tmp_path):
    Router.fit(few, preset="fast", estimate=True).save(tmp_path / "gone")
    api = start(tmp_path / "gone", workers=False)
    api.send(EASY, id="1")
    start(store=api.node.store, reclaim=0.5, attempts=2)
    assert "is not a fitted version" in api.result("1")["error"]


def test_a_moved_model_server_gets_the_messages_that_were_already_queued(start, escalating, model, hard, rig):
    model.on_message, folder, moved = status(500), escalating(), rig.model_server()
    service = start(folder, patience=60)
    service.send(hard[0], id="1")
    wait_until(lambda: model.asked)
    with_policy(folder, folder, lambda policy: policy["tiers"][1]["server"].update(urls=[moved.url]))
    assert service.result("1")["decision"]["trace"][1]["label"]


@needs_redis
def test_with_redis_down_the_answer_is_503_and_it_recovers_even_from_an_empty_one(start, rig):
    redis = rig.redis()
    service = start(store=Store.connect(redis.url))
    assert service.settle(EASY)["status"] == "decided"
    redis.stop()
    replies = [
        service.send(EASY),
        *map(service.http.get, ("/v1/messages/1", "/v1/review", "/v1/verdicts", "/readyz")),
    ]
    assert [(reply.status_code, "Retry-After" in reply.headers) for reply in replies] == [(503, True)] * 5
    assert service.route(EASY)["outcome"] == "decided"
    assert (service.http.get("/healthz").status_code, service.metric("triage_redis_up")) == (200, 0)
    redis.start()
    assert service.settle(EASY)["status"] == "decided"


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), (" 0.5 ", 0.5), ("Sat, 01 Jan 2000 00:00:00 GMT", 0), ("soon", None), ("", None)],
)
def test_retry_after_is_a_number_or_a_date(header, seconds):
    assert retry_after({"Retry-After": header}) == seconds
