"""The operations in Redis, on the real server and on the stand-in alike."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from service_fixtures import EASY, UNREADABLE, needs_redis, stored
from service_rig import wait_until

from triage_router import Message, TriageError
from triage_router.queues import review
from triage_router.queues.messages import (
    Full,
    Submission,
    Terms,
    erase,
    look_up,
    read_results,
    submit,
    trim_results,
)
from triage_router.queues.outbox import Outbox
from triage_router.queues.records import decode_message, decode_state, encode_message, encode_state
from triage_router.queues.slots import SharedSlots
from triage_router.queues.stats import read_stats
from triage_router.queues.store import Store
from triage_router.queues.work import Consumer, HandOver, commit, overdue, retry

pytest_plugins = ["service_fixtures"]


class Queues:
    def __init__(self, store, router):
        self.store, self.router = store, router
        self.terms = Terms(max_waiting=10, max_review=100, keep=60)
        self.worker, self.other = Consumer(store, "small", "one"), Consumer(store, "small", "two")

    def send(self, message_id, text=UNREADABLE, deadline=None):
        (reply,) = submit(
            self.store, self.router.folder, self.terms, [[Submission(Message(text, id=message_id), deadline)]]
        )
        return reply if isinstance(reply, Full) else reply[0]

    def finish(self, tasks=None):
        tasks = self.worker.read(100, 0.01) if tasks is None else tasks
        decisions = self.router.route([decode_message(task.message) for task in tasks])
        return commit(self.store, list(zip(tasks, decisions, strict=True)))

    def reclaim(self, attempts=5, idle=0.001):
        time.sleep(0.005)
        return self.other.reclaim(idle, attempts, suspects=True).tasks

    def events(self):
        return [(each["id"], each["status"]) for each in read_results(self.store, None, 100)["results"]]

    @property
    def totals(self):
        totals = read_stats(self.store).totals
        assert 2 * totals["accepted"] == sum(totals.values())
        return totals


@pytest.fixture(params=[pytest.param("redis", marks=needs_redis), "memory"])
def queues(request, new_store, router):
    return Queues(new_store() if request.param == "redis" else Store.in_memory(), router)


def test_a_full_queue_refuses_new_work_and_a_stopped_worker_loses_none(queues):
    replies = [queues.send(str(number)) for number in range(100)]
    assert [isinstance(reply, Full) for reply in replies] == [False] * 10 + [True] * 90
    assert len(queues.worker.read(100, 0.01)) == 10
    assert isinstance(queues.send("taken work still counts"), Full)
    assert queues.send("3").duplicate
    while tasks := queues.reclaim():
        queues.finish(tasks)
    assert queues.totals == {"accepted": 10, "finished": 10, "waiting": 0, "dead": 0, "withdrawn": 0}
    assert not queues.send("room again").duplicate


def test_a_group_is_queued_whole_or_not_at_all(queues):
    groups = [[Submission(Message("a", id=f"{size}-{at}")) for at in range(size)] for size in (6, 5, 4)]
    replies = submit(queues.store, queues.router.folder, queues.terms, groups)
    assert [isinstance(reply, Full) for reply in replies] == [False, True, False]
    assert queues.totals["accepted"] == 10


def test_a_review_queue_that_nobody_reads_stops_new_work(queues):
    queues.terms = replace(queues.terms, max_review=1)
    queues.send("1")
    queues.finish()
    assert "waiting for a person" in str(queues.send("2"))


def test_two_workers_that_ran_one_message_write_one_result(queues):
    queues.send("1")
    slow, second = queues.worker.read(1, 0.01), queues.reclaim()
    assert (queues.finish(second), queues.finish(slow), queues.finish(second)) == (1, 0, 0)
    assert queues.events() == [("1", "review")]


def test_a_hand_over_happens_once_and_carries_the_state(queues):
    queues.send("1")
    (task,) = queues.worker.read(1, 0.01)
    (state,) = queues.router.cascade.run([Message(UNREADABLE, id="1")])
    assert [commit(queues.store, [(task, HandOver(state, "large"))]) for _ in range(2)] == [1, 0]
    (handed,) = Consumer(queues.store, "large", "one").read(9, 0.01)
    assert decode_state(handed.state) == state
    assert queues.totals["waiting"] == 1


def test_a_heartbeat_keeps_work_and_giving_it_back_refunds_the_attempt(queues):
    queues.send("1")
    tasks = queues.worker.read(1, 0.01)
    time.sleep(0.5)
    queues.worker.beat(tasks, 60)
    assert queues.reclaim(idle=0.45) == []
    queues.worker.give_back(tasks)
    assert [task.attempt for task in queues.reclaim(idle=60)] == [1]


def test_a_dead_workers_name_is_dropped_only_after_its_work_is_taken(queues):
    queues.send("1")
    queues.worker.beat(queues.worker.read(1, 0.01), 0)
    queues.other.beat([], 60)
    assert queues.finish(queues.reclaim()) == 1
    queues.other.beat([], 60)
    assert "'one'" not in stored(queues.store)


def test_a_message_that_kills_its_workers_is_dead_lettered_alone_and_can_be_retried(queues):
    for name in ("before", "poison", "after"):
        queues.send(name)
    queues.worker.read(3, 0.01)
    attempts = []
    while tasks := queues.reclaim():
        if "poison" in tasks[0].job:
            attempts.append(tasks[0].attempt)
        else:
            queues.finish(tasks)
    assert attempts == [2, 3, 4, 5]
    assert queues.events() == [("before", "review"), ("poison", "dead"), ("after", "review")]
    assert queues.totals["dead"] == 1
    assert retry(queues.store, [look_up(queues.store, "poison").name] * 2, None) == 1
    queues.finish()
    assert queues.totals["finished"] == 3


def test_only_messages_past_their_deadline_are_overdue(queues):
    queues.send("late", deadline=0)
    queues.send("early", deadline=60_000)
    queues.send("none")
    assert [task.job.partition(":")[2] for task in overdue(queues.store, 9)] == ["late"]


def test_a_lease_is_exclusive_until_it_runs_out(queues):
    for name in "abc":
        queues.send(name)
    queues.finish()
    first, second = review.lease(queues.store, 1, 0.2), review.lease(queues.store, 1, 60)
    assert [job.id for job in first.jobs + second.jobs] == ["a", "b"]
    time.sleep(0.25)
    third = review.lease(queues.store, 9, 60)
    assert [job.id for job in third.jobs] == ["a", "c"]
    with pytest.raises(review.Conflict, match="leased"):
        review.resolve(queues.store, "a", first.jobs[0].revision, "x", lease=first.token)
    assert (
        review.resolve(queues.store, "a", first.jobs[0].revision, "x", lease=third.token).status == "resolved"
    )
    assert [review.end_lease(queues.store, each.token) for each in (first, third)] == [0, 1]


def test_only_what_nothing_holds_expires(queues):
    queues.terms = replace(queues.terms, keep=0.2)
    queues.send("decided", EASY)
    queues.send("in review")
    judged = queues.send("judged", EASY)
    queues.terms = replace(queues.terms, outboxes=("callback",))
    queues.send("unsent", EASY)
    queues.finish()
    queues.send("waiting")
    review.resolve(queues.store, "judged", judged.revision, "x")
    time.sleep(0.3)
    assert look_up(queues.store, "decided") is None
    assert all(look_up(queues.store, name) for name in ("in review", "judged", "unsent", "waiting"))
    outbox = Outbox(queues.store, "callback")
    outbox.settle([(delivery, "sent") for delivery in outbox.take(9, 60)])
    time.sleep(0.3)
    trim_results(queues.store, 0.2)
    assert "unsent" not in stored(queues.store)
    assert read_results(queues.store, "1-0", 9)["missed"]
    assert not read_results(queues.store, read_results(queues.store, None, 9)["cursor"], 9)["missed"]


def test_a_delivery_whose_sender_died_comes_round_again(queues):
    queues.terms = replace(queues.terms, outboxes=("callback",))
    queues.send("1")
    queues.finish()
    outbox = Outbox(queues.store, "callback")
    (first,) = outbox.take(9, 0.3)
    assert outbox.take(9, 60) == []
    assert wait_until(lambda: outbox.take(9, 60))[0].event == first.event


def test_erasing_leaves_no_trace_of_any_revision_in_any_state(queues):
    queues.terms = replace(queues.terms, outboxes=("callback",))
    judged = queues.send("private", "secret one")
    queues.send("private", "secret two")
    queues.send("other")
    queues.finish()
    review.resolve(queues.store, "private", judged.revision, "x")
    review.lease(queues.store, 9, 60)
    queues.send("private", "secret dead")
    queues.worker.read(1, 0.01)
    queues.reclaim(attempts=1)
    queues.send("private", "secret taken")
    taken = queues.worker.read(1, 0.01)
    queues.send("private", "secret waiting", deadline=60_000)
    assert "secret" in stored(queues.store)
    assert erase(queues.store, "private") == 5
    assert queues.finish(taken) == 0
    assert "secret" not in stored(queues.store)
    assert "private" not in stored(queues.store, but="activity")
    assert queues.events() == [("other", "review")]
    assert queues.totals["withdrawn"] == 3


def test_the_cap_holds_across_processes_and_is_reached(queues):
    processes, inside, peaks = [SharedSlots(queues.store, 30) for _ in range(3)], set(), []

    def request(number):
        with processes[number % 3].hold("replica", 4, 30) as held:
            inside.add(number)
            time.sleep(0.1)
            peaks.append(len(inside))
            inside.remove(number)
            return held

    with ThreadPoolExecutor(12) as threads:
        assert all(threads.map(request, range(16)))
    assert max(peaks) == 4
    for slots in processes:
        slots.close()
    assert read_stats(queues.store).in_flight == {"replica": 0}


def test_a_dead_process_gives_its_slot_back_and_a_live_one_keeps_it(queues):
    queues.store.run("slots", "replica", 1, 500, "a ticket of the dead", "holding")
    slots, other = SharedSlots(queues.store, 0.5), SharedSlots(queues.store, 0.5)
    with slots.hold("replica", 1, 0.05) as held:
        assert not held
    with slots.hold("replica", 1, 30) as held, other.hold("replica", 1, 0.8) as also:
        assert (held, also) == (True, False)
    slots.close()
    other.close()


def test_entries_from_another_release_decode_unless_their_format_is_newer(router):
    message = Message("é \ud83d", id="1", subject="s", metadata={"headers": {"From": "a"}})
    assert decode_message(encode_message(message)) == message
    assert decode_message(b'{"text": "a", "later": 1}') == Message("a")
    older = {"id": None, "revision": "r", "version": "v", "text": "t", "later": 1}
    assert decode_state(json.dumps(older).encode()).steps == ()
    with pytest.raises(TriageError, match="newer release"):
        decode_state(encode_state(replace(router.cascade.admit(message), format=99)))


def test_queues_of_a_newer_format_are_refused(queues):
    queues.store.check()
    with queues.store.client() as client:
        client.incr(f"{queues.store.prefix}format")
    with pytest.raises(TriageError, match="format 2"):
        queues.store.check()


@needs_redis
def test_settings_that_could_lose_work_are_named(rig):
    server = rig.redis("--maxmemory-policy", "allkeys-lru")
    store = Store.connect(server.url)
    eviction, persistence = store.risks()
    assert "allkeys-lru" in eviction
    assert "appendonly off" in persistence
    server.client.config_set("maxmemory-policy", "noeviction", "appendonly", "yes")
    assert ["everysec" in risk for risk in store.risks()] == [True]
    server.client.config_set("appendfsync", "always")
    assert store.risks() == []
