"""The console, in a real Chromium."""

import json
import shlex

import pandas
import pytest
from browser_fixtures import shows, verdict
from learning_fixtures import run, short
from playwright.sync_api import expect
from service_fixtures import BLOCKED, EASY, UNREADABLE, needs_redis
from service_rig import submit_all, wait_until, with_policy
from typer.testing import CliRunner

from triage_router import Router
from triage_router.api.routes.console import PATHS
from triage_router.cli import app
from triage_router.queues.store import Store

pytest_plugins = ["service_fixtures", "browser_fixtures"]

KEY = "a-key"
MARKUP = '<img src=x onerror="document.title=1"><b>'
MARKED_LABEL = f"{MARKUP}{'x' * 60}"
UNSURE = "bees pollinate clover"


@pytest.fixture(scope="module")
def marked(few):
    """Three labels, of which one has markup in its name and its examples."""
    changed = {text: (f"{text} {MARKUP}", MARKED_LABEL) for text, name in few if name == "order_tracking"}
    return Router.fit([changed.get(text, (text, name)) for text, name in few], preset="fast", estimate=True)


def test_the_files_need_no_key_and_forbid_markup_and_other_sites(start):
    service = start(workers=False, key=KEY)
    for path in PATHS:
        policy = service.http.get(path).raise_for_status().headers["Content-Security-Policy"]
        assert all(
            part in policy
            for part in ("default-src 'none'", "trusted-types 'none'", "frame-ancestors 'none'")
        )
    assert service.http.get("/console/other.js").status_code == 401


def test_sign_in_review_with_the_keyboard_alone_and_undo(start, visit):
    service = start(key=KEY)
    service.http.headers["Authorization"] = f"Bearer {KEY}"
    guesses = [each["label"] for each in service.settle(UNSURE, id="1")["decision"]["candidates"]]
    for name in ("a/b?#2", "3"):
        service.settle(UNREADABLE, id=name)
    page = visit(service)
    for typed, then in (("wrong", "not the service's key"), (KEY, UNSURE)):
        expect(page.get_by_label("Key", exact=True)).to_be_focused()
        page.keyboard.type(f"{typed}\n")
        expect(page.locator("main")).to_contain_text(then)
    shows(page, "1")
    expect(page.locator(".choice q").first).not_to_be_empty()
    for pressed, label in (("Enter", guesses[0]), ("2", guesses[1])):
        page.keyboard.press(pressed)
        shows(page, "a/b?#2")
        assert verdict(service, 1) == label
        page.keyboard.press("u")
        shows(page, "1")
        assert verdict(service, 1) == "no verdict"
    page.keyboard.press("s")
    shows(page, "a/b?#2")
    page.keyboard.type("/journalist\n")
    shows(page, "3")
    page.keyboard.press("n")
    expect(page.get_by_text("No item is free")).to_be_visible()
    assert [verdict(service, name) for name in ("1", "a/b?#2", "3")] == [
        "no verdict",
        "press_enquiry",
        None,
    ]
    page.get_by_role("button", name="Sign out").press("Enter")
    wait_until(lambda: service.stats.review.taken == 0)
    page.reload()
    expect(page.get_by_label("Key", exact=True)).to_be_visible()


def test_two_reviewers_get_two_audits_and_see_no_guess(start, fitted, rig, visit):
    service = start(with_policy(fitted, rig.path("router"), lambda policy: policy.update(audit={"share": 1})))
    for name in "12":
        service.settle(EASY, id=name)
    for name in "12":
        shows(page := visit(service), name)
    assert "%" not in page.locator(".desk").inner_text()
    page.keyboard.type("\ndouble ch\n")
    expect(page.get_by_text("No item is free")).to_be_visible()
    assert "Nothing to review" not in page.content()
    assert [verdict(service, name) for name in "12"] == ["no verdict", "double_charge"]
    page.get_by_role("link", name="Live").click()
    expect(page.locator(".audited")).to_contain_text("1 of 1 audits")
    for number in range(3, 13):
        service.verdict(service.settle(EASY, id=number), "double_charge")
    expect(page.locator(".banner h2")).to_have_text("Budget broken")


@needs_redis
def test_audits_grow_a_proof_and_the_page_gives_the_command(start, visit, rig, tmp_path):
    Router.fit(short()[:100], preset="fast", max_error=0.1).save(tmp_path / "fitted")
    folder = with_policy(tmp_path / "fitted", tmp_path / "router", lambda it: it.update(audit={"share": 1}))
    url, audits = rig.redis().url, short()[100:400]
    service = start(folder, Store.connect(url, "default"))
    assert service.http.get("/v1/policy/growth").json()["automated"] is None
    submit_all(service.http, [text for text, _ in audits])
    for number, (_, label) in enumerate(audits):
        service.verdict(service.result(number), label).raise_for_status()

    page = visit(service, "#policy")
    command = page.locator("section", has_text="The audits are likely to prove").locator("pre").inner_text()
    assert "The audits are likely to prove" in run("policy", folder, "--redis", url).stdout
    assert "Certified" in run(*shlex.split(command)[1:], "--redis", url).stdout
    assert wait_until(lambda: service.route(EASY)["certificate"]) == Router.load(folder).certificate


def test_the_slider_gives_a_command_that_applies_its_budget(start, folder, visit):
    service, before = start(folder), (folder / "policy.yaml").read_text()
    page = visit(service, "#policy")
    expect(page.get_by_text("This is the budget in use")).to_be_visible()
    page.get_by_role("slider").press("End")
    expect(page.locator("ins").first).to_have_text("+ max_error: 0.2")
    expect(page.locator(".change")).to_contain_text("This command can end automation")
    likely = service.http.get("/v1/policy/forecast?max_error=0.2").json()
    assert likely["automated"] > service.http.get("/v1/policy/forecast?max_error=0.03").json()["automated"]
    page.get_by_label("Messages a day").fill("500")
    expect(page.locator(".figure", has_text="Reviews a day").locator("b")).to_have_text(
        f"{500 * likely['reviewed']:.0f}"
    )
    assert (folder / "policy.yaml").read_text() == before
    CliRunner().invoke(
        app, shlex.split(page.locator(".command pre").inner_text())[1:], catch_exceptions=False
    )
    expect(page.locator(".lead")).to_contain_text("at most 20%")


def test_markup_stays_text_on_every_page_and_each_fits_a_phone(start, marked, tmp_path, visit):
    label = MARKED_LABEL
    marked.save(tmp_path / "fitted")
    settings = {"hold": [label], "clean_mail": False}
    service = start(
        with_policy(tmp_path / "fitted", tmp_path / "router", lambda policy: policy.update(settings))
    )
    text = f"{EASY} {MARKUP}"
    service.settle(text, id=MARKUP[:20], subject=MARKUP, metadata={MARKUP: "y" * 200})
    page = visit(service, viewport={"width": 360, "height": 740}, color_scheme="dark")

    def check(selector, words):
        expect(page.locator(selector).first).to_contain_text(words)
        assert (page.locator("main img").count(), page.evaluate("document.documentElement.scrollWidth")) == (
            0,
            360,
        )

    check(".text", text)
    check(".choices", label)
    page.get_by_role("combobox").fill("<img")
    check(".matches", label)
    page.get_by_role("link", name="Policy").click()
    check(".chips", label)
    page.get_by_role("link", name="Live").click()
    check(".overview", "Not certified")
    page.get_by_role("link", name="Try").click()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Control+Enter")
    check(".path", text)
    check(".path", label)
    check(".path li:last-child", "Goes to a person")
    assert service.metric("triage_decisions_total") == 1


def test_a_label_that_is_retired_while_its_item_is_open_is_no_longer_offered(start, folder, marked, visit):
    service = start(folder)
    guesses = service.settle(UNSURE, id="1")["decision"]["candidates"]
    guess = next(each["label"] for each in guesses if each["label"] not in marked.labels)
    page = visit(service)
    expect(page.locator(".choices")).to_contain_text(guess)
    page.keyboard.type("zz")
    marked.save(folder)
    expect(page.locator(".choices")).not_to_contain_text(guess)
    expect(page.get_by_role("combobox")).to_be_focused()
    expect(page.get_by_role("combobox")).to_have_value("zz")
    page.keyboard.press("Escape")
    page.keyboard.press("1")
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    assert verdict(service, 1) in marked.labels


def test_a_moderator_allows_and_blocks_in_fixed_places_and_never_through_the_veil(start, screening, visit):
    service = start(screening)
    for name, text in (("1", BLOCKED), ("2", EASY)):
        service.settle(text, id=name)
    page = visit(service, "#appeals")

    def appeal(name, note=""):
        page.get_by_role("link", name="Appeals").click()
        page.get_by_label("Id", exact=True).fill(name)
        page.get_by_label("Why it is appealed").fill(note)
        page.get_by_role("button", name="Send to a person").click()
        expect(page.locator("main")).to_contain_text("It waits for a person")
        page.get_by_role("link", name="Review").click()
        shows(page, name)

    def places():
        return [
            (it.inner_text()[:5], it.bounding_box()) for it in page.locator(".sides button, .choice").all()
        ]

    appeal("1", MARKUP)
    veiled = places()
    expect(page.locator(".risk b")).to_contain_text("%")
    expect(page.get_by_role("button", name="Allow")).to_be_disabled()
    page.keyboard.type("ab12\n\n")
    expect(page.locator(".history")).to_contain_text(MARKUP)
    assert (verdict(service, 1), places()) == ("no verdict", veiled)
    page.keyboard.type("na bad call\na")
    expect(page.locator(".last")).to_contain_text("#1 is allowed")
    assert [service.read(1)["verdict"][key] for key in ("label", "note")] == ["fine", "a bad call"]

    appeal("2")
    assert places() == veiled
    page.keyboard.type("v2")
    expect(page.locator(".last")).to_contain_text("#2 is blocked as login_trouble")
    appeal("1")
    expect(page.locator(".verdict")).to_contain_text("Yours overrules it")
    page.keyboard.type("vb")
    expect(page.locator(".last")).to_contain_text("#1 is blocked as login_trouble")
    assert [it["label"] for it in service.read(1)["overruled"]] == ["fine"]
    page.get_by_role("link", name="Live").click()
    expect(page.locator(".card", has_text="Overturned").locator("b")).to_have_text(["1", "0", "1", "1"])


def test_an_audited_post_is_veiled_and_has_no_guess_and_an_alarm_stops_allowing(
    start, screening, tmp_path, visit
):
    audit = {"share": 1, "on_alarm": "stop"}
    service = start(with_policy(screening, tmp_path / "router", lambda it: it.update(audit=audit)))
    assert service.settle(EASY, id="1", metadata={"sender": "Quillon"})["decision"]["action"] == "allow"
    shows(page := visit(service), "1")
    assert not any(word in page.content() for word in ("parcel", "Quillon"))
    page.keyboard.press("Enter")
    expect(page.locator(".text")).to_have_text(EASY)
    assert "%" not in page.locator(".desk").inner_text()
    page.keyboard.press("b")
    expect(page.locator(".verdict")).to_contain_text("Choose the category")
    page.keyboard.press("2")
    wait_until(lambda: verdict(service, 1) == "login_trouble")
    page.get_by_role("link", name="Policy").click()
    page.get_by_role("slider", name="Violations missed").press("End")
    expect(page.locator(".command pre")).to_contain_text("--max-missed 0.2 --max-blocked")
    for number in range(2, 14):
        service.verdict(service.settle(f"{EASY} Order {number}", id=number), "login_trouble")
    expect(page.locator("#standing")).to_have_text("Automation stopped")
    assert [service.route(f"{EASY} Thanks")[key] for key in ("action", "reason")] == ["review", "drift"]


@needs_redis
def test_the_api_the_console_and_the_commands_agree_on_what_is_live(start, visit, fitted, rig):
    folder = with_policy(fitted, rig.path("router"), lambda policy: policy.update(audit={"share": 1}))
    url = rig.redis().url
    service = start(folder, store=Store.connect(url))
    page = visit(service, "#live")

    def command(name, *options):
        arguments = [name, str(folder), "--redis", url, *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    def all_say(state, headline, *, certified):
        status, printed = service.http.get("/v1/status").json(), json.loads(command("policy", "--json"))
        assert printed["audits"] == status["audits"] | {"growth": None}
        assert printed["version"] == service.http.get("/v1/policy").json()["version"]
        assert (status["audits"]["state"], service.metric("triage_drift_alarm")) == (state, not certified)
        decision = service.http.post("/v1/route?trial=true", json={"text": EASY}).json()
        assert (
            decision["certificate"]
            == status["certificate"]
            == (printed["certificate"] if certified else None)
        )
        expect(page.locator("#standing")).to_have_text(headline)

    all_say("quiet", "Certificate stands", certified=True)
    for number in range(10):
        service.verdict(service.settle(EASY, id=number), "double_charge").raise_for_status()
    all_say("alarm", "Budget broken", certified=False)
    command("queue", "--clear-alarm")
    all_say("quiet", "Certificate stands", certified=True)


def test_a_reviewer_answers_a_field_and_tags_and_sees_the_words_that_weighed(start, visit, few, tmp_path):
    rows = [
        {"text": text, "label": name, "plan": ("gold", MARKUP)[at % 2], "tags": ("a|b", "c")[at % 2]}
        for at, (text, name) in enumerate(few)
    ]
    router = Router.fit(
        pandas.DataFrame(rows), preset="fast", max_error=0.01, field_columns=["plan"], tags_column="tags"
    )
    router.save(tmp_path / "router")
    service = start(tmp_path / "router")
    for name in "12":
        service.settle(EASY, id=name)
    page = visit(service)
    shows(page, "1")
    expect(page.locator(".message .text")).to_have_text(EASY)
    assert {*page.locator(".message mark").all_inner_texts()} & {"parcel", "tracking"}
    page.get_by_label("plan").select_option(MARKUP)
    page.get_by_label("b", exact=True).check()
    page.locator(".choice").first.click()
    shows(page, "2")
    page.locator(".choice").first.click()
    expect(page.locator(".empty")).to_be_visible()
    assert service.read(1)["verdict"]["outputs"] == {"plan": MARKUP, "tags": ["b"]}
    assert "outputs" not in service.read(2)["verdict"]


def test_topics_are_shown_as_text(start, visit):
    service = start()
    for pet in ("cat", "kitten", "old cat", "little cat", "grey cat", "own cat"):
        service.verdict(service.settle(f"my {pet} likes the window seat <b>"), None)
    page = visit(service, "#topics")
    expect(page.locator(".topic")).to_contain_text("6 messages")
    expect(page.locator(".topic q").first).to_contain_text("window seat <b>")
