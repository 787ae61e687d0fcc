"""Finding kept messages, and purging them."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from service_fixtures import BLOCKED, EASY, UNREADABLE, stored
from service_rig import submit_all, wait_until

from triage_router.queues.store import Store

pytest_plugins = ["service_fixtures"]


def found(service, **query):
    return [
        it["id"] for it in service.http.get("/v1/search", params=query).raise_for_status().json()["items"]
    ]


@pytest.mark.parametrize("store", [None, Store.in_memory()], ids=["redis", "in memory"])
def test_a_message_is_found_by_id_words_label_outcome_reviewer_or_date(start, store):
    service = start(store=store)
    service.settle(EASY, id="parcel", subject='Über "100%" [x]', metadata={"plan": "Gold"})
    service.verdict(service.settle(BLOCKED, id="fixed"), "double_charge", reviewer="Zoë")
    service.settle(UNREADABLE, id="waits")
    today = datetime.now(UTC).date()
    for query, expected in (
        ({}, {"waits", "fixed", "parcel"}),
        ({"id": "fixed"}, {"fixed"}),
        ({"q": "TRACKING where"}, {"parcel"}),
        ({"q": 'über "100%" [x] gold'}, {"parcel"}),
        ({"q": "tracking password"}, set()),
        ({"q": "metadata"}, set()),
        ({"label": "order_tracking"}, {"parcel"}),
        ({"label": "double_charge"}, {"fixed"}),
        ({"label": "login_trouble"}, set()),
        ({"outcome": "review"}, {"waits"}),
        ({"outcome": "resolved"}, {"fixed"}),
        ({"reviewer": "Zoë"}, {"fixed"}),
        ({"reviewer": "Zo"}, set()),
        ({"since": today - timedelta(1), "until": today, "outcome": "decided"}, {"parcel"}),
        ({"until": today - timedelta(2)}, set()),
        ({"since": today + timedelta(2)}, set()),
    ):
        assert set(found(service, **query)) == expected, query


def test_pages_give_every_message_once(start):
    service = start()
    submit_all(service.http, [EASY, UNREADABLE] * 15)
    wait_until(lambda: not service.stats.totals["waiting"])
    names, query = [], {"limit": 4}
    while query.get("after", True):
        page = service.http.get("/v1/search", params=query).json()
        names += [it["id"] for it in page["items"]]
        query["after"] = page["cursor"]
    assert sorted(map(int, names)) == list(range(30))


def test_a_purge_takes_what_is_old_and_leaves_other_revisions(start):
    service = start()
    service.verdict(service.settle(f"{BLOCKED} quillon", id="judged"), "login_trouble")
    service.settle("?! 😀 ;;", id="edited")
    service.settle(EASY, id="edited")

    def purge(seconds):
        ages = {"review_older_than": seconds, "verdicts_older_than": seconds}
        return service.http.post("/v1/purge", json=ages).json()

    time.sleep(0.01)
    assert (purge(60), purge(0)) == ({"review": 0, "verdicts": 0}, {"review": 1, "verdicts": 1})
    assert not any(text in stored(service.node.store) for text in ("quillon", ";;", "message:judged"))
    assert (found(service), service.read("edited")["status"]) == (["edited"], "decided")
    assert service.http.get("/v1/activity").json()["entries"][0]["detail"] == "1 verdict"


def test_review_items_and_verdicts_end_with_their_lifetime(start):
    service = start(keep_review=1, keep_verdicts=0.5)
    service.verdict(service.settle(EASY, id="1"), "login_trouble").raise_for_status()
    service.send(UNREADABLE, id="2")
    wait_until(lambda: not found(service))
    assert (service.stats.review.depth, service.stats.verdicts, service.stats.totals["finished"]) == (0, 0, 2)


def test_two_revisions_of_a_ticket_are_never_with_two_reviewers(start):
    service = start()
    for name, text in (("1", UNREADABLE), ("1", f"{UNREADABLE}!"), ("2", UNREADABLE)):
        service.settle(text, id=name)
    first, second, third = (service.http.post("/v1/leases", json={}).json() for _ in range(3))
    assert [[it["id"] for it in lease["items"]] for lease in (first, second, third)] == [["1"], ["2"], []]
    service.verdict(first["items"][0], None, lease=first["lease"]).raise_for_status()
    assert [it["id"] for it in service.http.post("/v1/leases", json={}).json()["items"]] == ["1"]
