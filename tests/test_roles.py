"""Named keys, what each role may call, and the activity log."""

import json

import pytest
from learning_fixtures import run
from service_fixtures import EASY, UNREADABLE, stored
from service_rig import with_policy

from triage_router import InputError

pytest_plugins = ["service_fixtures"]

ANYONE = "none submit review admin"
WHO_MAY = {
    "GET /healthz": ANYONE,
    "GET /readyz": ANYONE,
    "POST /v1/helpdesk/webhook": ANYONE,
    "GET /v1/me": "submit review admin",
    "GET /v1/messages/{id}": "submit review admin",
    "POST /v1/appeals": "submit review admin",
    "POST /v1/route": "submit admin",
    "POST /v1/route/batch": "submit admin",
    "POST /v1/messages": "submit admin",
    "POST /v1/messages/batch": "submit admin",
    "POST /v1/moderations": "submit admin",
    "POST /v1/systemone": "submit admin",
    "GET /v1/results": "submit admin",
    "GET /v1/review": "review admin",
    "POST /v1/leases": "review admin",
    "POST /v1/leases/{lease}": "review admin",
    "DELETE /v1/leases/{lease}": "review admin",
    "POST /v1/review/{id}": "review admin",
    "DELETE /v1/review/{id}": "review admin",
    "GET /v1/search": "review admin",
    "GET /v1/topics": "review admin",
    "GET /v1/policy": "review admin",
    "GET /v1/status": "review admin",
    "DELETE /v1/messages/{id}": "admin",
    "GET /v1/verdicts": "admin",
    "GET /v1/activity": "admin",
    "POST /v1/purge": "admin",
    "GET /v1/policy/forecast": "admin",
    "GET /v1/policy/growth": "admin",
    "GET /metrics": "admin",
}


class Team:
    def __init__(self, start, folder):
        roles = {"shop": "submit", "app": "submit", "ann": "review", "bo": "review", "root": "admin"}
        self.keys = {
            name: run("keys", "add", folder, name, "--role", it).stdout for name, it in roles.items()
        }
        self.folder, self.service = folder, start(folder, key="shared")

    def __call__(self, name):
        self.service.http.headers["Authorization"] = f"Bearer {self.keys.get(name, name).strip()}"
        return self.service


@pytest.fixture
def team(start, fitted, tmp_path):
    return Team(start, with_policy(fitted, tmp_path / "router", lambda _: None))


def test_every_route_with_every_role(team):
    paths = team("root").http.get("/openapi.json").json()["paths"]
    found = {f"{method.upper()} {path}": [] for path in paths for method in paths[path]}
    for request, allowed in found.items():
        method, path = request.format(id="1", lease="a" * 32).split()
        for role, name in (("none", "wrong"), ("submit", "shop"), ("review", "ann"), ("admin", "root")):
            status = team(name).http.request(method, path).status_code
            assert status not in ((403,) if role == "none" else (401,)) and status < 500
            allowed += [role] * (status not in (401, 403))
    assert {request: " ".join(roles) for request, roles in found.items()} == WHO_MAY


def test_a_key_is_printed_alone_stored_hashed_and_ends_when_revoked(team):
    key = team.keys["ann"]
    assert key == f"{key.split()[0]}\n"
    assert (
        key.strip() not in (team.folder / "keys.json").read_text() + run("keys", "list", team.folder).stdout
    )
    with pytest.raises(InputError, match="already"):
        run("keys", "add", team.folder, "Ann", "--role", "admin")
    assert team("ann").http.get("/v1/me").json() == {"role": "review", "name": "ann"}
    run("keys", "revoke", team.folder, "ann")
    assert team("ann").http.get("/v1/me").status_code == 401
    assert [
        it["name"] for it in json.loads(run("keys", "list", team.folder, "--json").stdout) if it["revoked"]
    ] == ["ann"]


@pytest.mark.parametrize("loss", [lambda file: file.unlink(), lambda file: file.write_text("{")])
def test_a_first_key_locks_a_running_service_and_a_lost_file_does_not_open_it(start, fitted, tmp_path, loss):
    service = start(folder := with_policy(fitted, tmp_path / "router", lambda _: None), workers=False)
    assert service.http.get("/v1/me").json() == {"role": "admin", "name": None}
    run("keys", "add", folder, "ann", "--role", "review")
    assert service.http.get("/v1/me").status_code == 401
    loss(folder / "keys.json")
    assert service.http.get("/v1/me").status_code == 401


def test_a_submit_key_sees_and_changes_only_its_own_messages(team):
    team("root").settle(EASY, id="admin's")
    team("shop").settle(EASY, id="shop's")
    other = team("app")
    other.settle(EASY, id="app's")
    for name in ("admin's", "shop's"):
        replies = [
            other.http.get(f"/v1/messages/{name}"),
            other.http.post("/v1/appeals", json={"id": name}),
            other.http.post("/v1/appeals", json={"id": name, "text": "other words"}),
            other.send("other words", id=name),
        ]
        assert [it.status_code for it in replies] == [404, 404, 409, 409]
    assert [it["id"] for it in other.http.get("/v1/results?limit=1").json()["results"]] == ["app's"]
    assert other.http.post("/v1/route?examples=true", json={"text": EASY}).status_code == 403


def test_verdicts_are_signed_undone_by_their_owner_and_logged(team):
    item = team("shop").settle(UNREADABLE, id="1")
    undo = f"/v1/review/1?revision={item['revision']}"
    assert team("ann").verdict(item, "login_trouble", reviewer="bo").json()["verdict"]["reviewer"] == "ann"
    assert team("bo").verdict(item, "login_trouble", token="t").json()["yours"] is False
    assert team("bo").http.delete(undo).status_code == 403
    team("bo").verdict(item, None, overrule=True).raise_for_status()
    assert team("bo").http.delete(undo).json()["verdict"]["reviewer"] == "ann"
    assert team("shared").http.delete(undo).json()["verdict"] is None
    assert team("shared").verdict(item, None, reviewer="ann").json()["verdict"]["reviewer"] == "ann"
    team("root").http.delete("/v1/messages/1").raise_for_status()
    team.service.node.versions.current.clear_alarm("root")
    log = team("root").http.get("/v1/activity").json()["entries"]
    assert [(it["who"], it["action"], it["id"]) for it in reversed(log)] == [
        ("ann", "judged", "1"),
        ("bo", "overruled", "1"),
        ("bo", "undid", "1"),
        ("(unnamed)", "undid", "1"),
        ("(unnamed) ann", "judged", "1"),
        ("root", "erased", "1"),
        ("root", "cleared", None),
    ]
    assert "!!" not in stored(team.service.node.store)


def test_a_reviewers_key_never_learns_the_guess_on_an_open_audit(start, fitted, tmp_path):
    team = Team(start, with_policy(fitted, tmp_path / "router", lambda it: it.update(audit={"share": 1})))
    assert team("shop").settle(EASY, id="1")["decision"]["label"] == "order_tracking"
    asked = ("messages/1", "search?id=1", "search?q=parcel", "review")
    replies = [team("ann").http.get(f"/v1/{it}").text for it in asked]
    assert all('"id":"1"' in it and "order_tracking" not in it and "decided" not in it for it in replies)
    for query in ("label=order_tracking", "outcome=decided"):
        assert team("ann").http.get(f"/v1/search?{query}").json()["items"] == []
