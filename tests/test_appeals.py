"""Appeals, second verdicts, and what becomes of a text whose decision a person has overturned."""

import json
import shutil

import pytest
from learning_fixtures import run
from service_fixtures import BLOCKED, EASY, stored
from service_rig import wait_until, with_policy

from triage_router import Router
from triage_router.queues.store import Store

pytest_plugins = ["service_fixtures"]


@pytest.fixture
def service(start, screening):
    return start(screening)


def appeal(service, name, **more):
    return service.http.post("/v1/appeals", json={"id": name, **more})


def waiting(service):
    return service.http.get("/v1/review").json()["items"]


def counts(service):
    return {
        name: count for name, count in service.http.get("/v1/status").json()["moderation"].items() if count
    }


def undo(service, item):
    return service.http.delete(f"/v1/review/{item['id']}", params={"revision": item["revision"]}).json()


def test_an_appeal_reaches_a_person_once_and_the_block_stands_meanwhile(service):
    post = service.settle(BLOCKED, id=1)
    first, again = (appeal(service, 1, note=note).json() for note in ("I meant well", "Please"))
    assert first == again and (first["status"], first["decision"]["action"]) == ("decided", "block")
    assert [(it["text"], it["appeal"]["note"]) for it in waiting(service)] == [(BLOCKED, "I meant well")]

    judged = service.verdict(post, "fine", note="So they did").json()
    assert (judged["verdict"]["note"], judged["appeal"]["open"], waiting(service)) == (
        "So they did",
        False,
        [],
    )
    assert counts(service) == {"blocked": 1, "appealed": 1, "blocks_overturned": 1}
    assert service.metric("triage_overturned", action="block") == 1


def test_a_post_that_was_never_stored_is_appealed_with_its_text(service):
    assert service.route(EASY, id="7")["action"] == "allow"
    assert "send its text" in appeal(service, 7).json()["detail"]
    service.verdict(appeal(service, 7, text=EASY).json(), "login_trouble").raise_for_status()
    (event,) = service.http.get("/v1/results").json()["results"]
    assert (event["id"], event["verdict"]["label"], event["latest"]) == ("7", "login_trouble", True)
    assert counts(service) == {"allowed": 1, "appealed": 1, "allows_overturned": 1}
    assert service.route(EASY)["reason"] == "overturned"


def test_an_appeal_needs_a_decision_and_room(start, screening):
    service = start(screening, workers=False, max_review=1)
    service.send(BLOCKED, id=1)
    statuses = [appeal(service, 1), *(appeal(service, name, text=EASY) for name in (2, 2, 3))]
    assert [it.status_code for it in statuses] == [409, 200, 200, 429]
    assert appeal(service, 4, text=EASY, revision="ab").status_code == 422


@pytest.mark.parametrize("store", [None, Store.in_memory()], ids=["redis", "in memory"])
def test_only_an_explicit_overrule_replaces_a_verdict_and_both_are_kept(start, screening, store):
    service = start(screening, store)
    post = service.settle(BLOCKED, id=1)
    first = service.verdict(post, "fine", reviewer="Ann", note="Harmless").json()
    assert service.verdict(post, "login_trouble", reviewer="Bo").status_code == 409
    second, repeated = (service.verdict(post, "login_trouble", reviewer="Bo", overrule=True) for _ in "12")
    assert second.json() == repeated.json() == service.read(1)
    assert (second.json()["verdict"]["reviewer"], second.json()["overruled"]) == ("Bo", [first["verdict"]])
    assert json.loads(service.http.get("/v1/verdicts").text)["label"] == "login_trouble"
    assert service.route(BLOCKED)["action"] == "block"

    assert (undo(service, post), waiting(service)) == (first, [])
    assert counts(service)["blocks_overturned"] == 1
    assert undo(service, post) == post


def test_an_appealed_verdict_waits_for_an_overrule_by_whoever_holds_it(service):
    post = service.settle(BLOCKED, id=1)
    service.verdict(post, "login_trouble")
    appeal(service, 1)
    taken = service.http.post("/v1/leases", json={}).json()
    assert taken["items"][0]["verdict"]["label"] == "login_trouble"
    tries = [{"overrule": True}, {"lease": taken["lease"]}, {"overrule": True, "lease": taken["lease"]}]
    assert [service.verdict(post, "login_trouble", **it).status_code for it in tries] == [409, 409, 200]
    assert (len(service.read(1)["overruled"]), waiting(service)) == (1, [])
    assert undo(service, post)["appeal"]["open"]


def test_an_audit_stays_blind_when_appealed_and_counts_by_the_verdict_that_stands(start, screening, tmp_path):
    service = start(with_policy(screening, tmp_path / "router", lambda it: it.update(audit={"share": 1})))

    def audited():
        budgets = service.http.get("/v1/status").json()["audits"]["budgets"]
        return {it["name"]: it["wrong"] for it in budgets if it["audits"]}

    service.route(BLOCKED, id="1")
    (item,) = waiting(service)
    appeal(service, 1, revision=item["revision"], note="Why was it blocked?").raise_for_status()
    assert waiting(service) == [item]
    service.verdict(item, "fine")
    assert (audited(), service.route(BLOCKED)["reason"]) == ({"blocked": 1}, "overturned")
    service.verdict(item, "login_trouble", overrule=True)
    assert audited() == {"missed": 0}
    undo(service, item)
    assert audited() == {"blocked": 1}


def test_overturned_text_is_blocked_by_no_process_until_it_is_erased(start, service, screening):
    service.verdict(service.settle(BLOCKED, id=1), "fine", note="Quillon")
    other = start(screening, service.node.store)
    for decision in (other.route(BLOCKED), service.settle(BLOCKED, id=2)["decision"]):
        assert [decision[key] for key in ("action", "reason", "label")] == ["review", "overturned", None]
    assert [it["id"] for it in waiting(service)] == ["2"]
    service.http.delete("/v1/messages/1")
    wait_until(lambda: other.route(BLOCKED)["action"] == "block")
    assert "Quillon" not in stored(service.node.store)


def test_an_overturn_trains_the_next_version_which_does_not_block_that_text(service, screening, tmp_path):
    post = service.settle(BLOCKED, id=1)
    service.verdict(post, "fine")
    (verdicts := tmp_path / "verdicts.jsonl").write_text(service.http.get("/v1/verdicts").text)
    run("refit", out := shutil.copytree(screening, tmp_path / "router"), verdicts, "--promote")
    after = Router.load(out).route(BLOCKED)
    assert after.action != "block" and after.risk < post["decision"]["risk"]
