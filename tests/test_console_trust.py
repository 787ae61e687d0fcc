"""What a reviewer or an owner must be able to rely on in the console, in real browsers."""

import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from browser_fixtures import shows, verdict
from helpdesk_fixtures import Site, connected, stand_in
from helpdesk_stand_ins import Zendesk
from learning_fixtures import run, write_pairs
from playwright.sync_api import expect
from server_fake import status
from service_fixtures import BLOCKED, EASY, UNREADABLE
from service_rig import wait_until, with_policy

from triage_router import Router

pytest_plugins = ["service_fixtures", "browser_fixtures"]

PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
UNSURE = "bees pollinate clover"


def waiting(service, count, text=UNSURE):
    return [service.settle(text, id=number + 1) for number in range(count)]


def lapse(service):
    """Ends every lease, as two minutes offline would."""
    with service.node.store.client() as client:
        for key in client.keys(f"{service.node.store.prefix}lease:*"):
            service.http.delete(f"/v1/leases/{key.decode()[-32:]}")


def tried(page, text):
    page.get_by_role("link", name="Try").click()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Control+Enter")
    return expect(page.locator(".path"))


def test_no_double_input_and_no_typed_word_judges_an_unseen_ticket(start, visit):
    service = start()
    waiting(service, 5)
    page = visit(service, has_touch=True)
    shows(page, "1")
    box = page.locator(".choice").first.bounding_box()
    spot = box["x"] + 30, box["y"] + 10
    inputs = (
        lambda: page.mouse.click(*spot),
        lambda: page.touchscreen.tap(*spot),
        lambda: page.keyboard.press("Enter"),
    )
    for number, act in enumerate(inputs, 1):
        # The page's clock stands still, so the second input comes just as the next ticket has been drawn.
        page.clock.pause_at(time.time() + 5 * number)
        act()
        expect(page.locator(".origin bdi")).to_have_text(f"#{number + 1}")
        act()
        page.clock.resume()
        shows(page, number + 1)
    for word in ("linking", "no such", "subscription"):
        page.keyboard.type(word)
        expect(page.get_by_role("combobox")).to_have_value(word)
        page.keyboard.press("Escape")
    assert [verdict(service, name) == "no verdict" for name in "12345"] == [False] * 3 + [True] * 2

    for name in "321":
        page.keyboard.press("u")
        shows(page, name)
    assert service.stats.verdicts == 0


def test_a_lapsed_lease_is_said_and_anothers_verdict_is_neither_claimed_nor_undone(start, visit):
    service = start()
    first, second = waiting(service, 2)
    shows(page := visit(service), "1")
    page.get_by_label("Note").fill("half a thought")
    lapse(service)
    service.verdict(first, first["decision"]["candidates"][0]["label"], reviewer="Ann")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator(".desk")).to_contain_text("no longer held for you")
    expect(page.get_by_label("Note")).to_have_value("half a thought")
    expect(page.get_by_label("Note")).to_be_focused()
    page.locator(".choice").first.click()
    expect(page.locator(".said")).to_contain_text("not saved, because Ann had given the same one")
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)

    shows(page, "2")
    page.keyboard.press("1")
    expect(page.locator(".last")).to_contain_text("#2")
    service.verdict(second, None, reviewer="Ann", overrule=True).raise_for_status()
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".said")).to_contain_text("not yours")
    assert [service.read(name)["verdict"]["reviewer"] for name in "12"] == ["Ann", "Ann"]


def test_a_failed_verdict_says_whether_it_was_saved(start, visit):
    service = start()
    waiting(service, 2)
    shows(page := visit(service), "1")
    for blocked, words in (("**/v1/review/*", "was not saved"), ("**/v1/**", "not known whether")):
        page.route(blocked, lambda route: route.abort())
        page.keyboard.press("1")
        expect(page.locator(".said")).to_contain_text(words)
        shows(page, "1")
        page.unroute(blocked)
    page.route("**/v1/review/*", lambda route: route.fetch() and route.abort(), times=1)
    page.keyboard.press("1")
    expect(page.locator(".last")).to_contain_text("#1 is")
    assert service.stats.counts["resolved"] == 1


def test_a_reviewer_finds_a_ticket_sees_why_corrects_it_and_goes_back_to_it(start, fitted, tmp_path, visit):
    folder = with_policy(fitted, tmp_path / "router", lambda _: None)
    key = run("keys", "add", folder, "Ann", "--role", "review").stdout.strip()
    service = start(folder, key="shared")
    service.http.headers["Authorization"] = "Bearer shared"
    service.settle(
        f"<html><p>{EASY}</p><blockquote type=cite><p>An <b>earlier</b> mail</p></blockquote></html>", id="7"
    )
    service.settle(BLOCKED, id="8")
    page = visit(service, "#find", **PHONE)
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")
    expect(page.locator("nav a:visible")).to_contain_text(["Review", "Find", "Topics", "Live"])
    expect(page.locator("nav a:visible")).to_have_count(4)
    page.get_by_label("Id or words").fill("tracking parcel")
    page.keyboard.press("Enter")
    expect(page.locator(".found .choice")).to_have_count(1)
    page.locator(".found .choice").click()
    expect(page.locator(".path")).to_contain_text("Sure enough")
    page.get_by_role("button", name="Show it as sent").click()
    expect(page.locator(".text")).to_contain_text("An earlier mail")
    assert (
        page.evaluate(
            "[...document.querySelectorAll('.suggestion small')].map(it => it.scrollWidth - it.clientWidth)"
        )
        == [0] * 5
    )
    page.get_by_role("combobox", name="Search labels").fill("presses enquiries")
    page.keyboard.press("Enter")
    expect(page.locator(".last")).to_contain_text("Saved")
    assert [service.read(7)["verdict"][it] for it in ("label", "reviewer")] == ["press_enquiry", "Ann"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="Back to the list").click()
    page.get_by_label("Id or words").fill("")
    page.get_by_label("Only my verdicts").check()
    expect(page.locator(".found bdi:not(.label)")).to_have_text(["#7"])


def test_undo_reaches_a_callback_receiver_and_leaves_a_helpdesk_one_write(start, fitted, tmp_path, visit):
    statuses = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            statuses.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["status"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver, stand_in(Zendesk, tmp_path) as desk:
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        callback = {"callback_url": f"http://127.0.0.1:{receiver.server_port}", "callback_secret": "s" * 32}
        site = Site(desk, start(connected(fitted, tmp_path / "router", desk), **callback))
        site.result(ticket := site.arrive(UNREADABLE))
        shows(page := visit(site.service), "zendesk:1")
        page.keyboard.type("login\n")
        wait_until(lambda: statuses == ["review", "resolved"] and site.is_idle())
        writes, group = ticket.writes, ticket.group
        page.get_by_role("button", name="Undo").click()
        wait_until(lambda: statuses == ["review", "resolved", "review"] and site.is_idle())
        receiver.shutdown()
        shows(page, "zendesk:1")
        assert (site.report(ticket)["verdict"], ticket.writes, ticket.group) == (None, writes, group)


def test_live_leads_with_what_is_wrong_and_try_shows_an_escalation_and_a_failure(
    start, escalating, model, hard, visit
):
    service = start(escalating(retries=0, pause=0), workers=False, patience=0)
    page = visit(service, "#live")
    expect(page.locator(".overview.bad h2")).to_have_text("No worker is running for tier small")
    expect(page.get_by_text("Audits are off")).to_contain_text("change the share")
    service.node.pool.start()
    service.settle(hard[0])
    expect(page.locator(".overview.bad")).to_have_count(0)
    expect(page.locator(".gauge", has_text="Tier small")).to_contain_text("1 passed on")
    tried(page, hard[0]).to_contain_text("Tier large")
    expect(page.locator(".path li.escalated")).to_have_count(1)

    model.on_message = status(500)
    tried(page, hard[1]).to_contain_text("A model was unavailable")
    service.settle(hard[1])
    page.get_by_role("link", name="Live").click()
    expect(page.locator(".overview.bad h2")).to_have_text("The model of tier large is failing")


def test_policy_keeps_a_forecast_apart_from_what_is_live_and_try_gives_the_true_reason(
    start, few, tmp_path, visit
):
    Router.fit(few, preset="fast", max_error=0.02).save(tmp_path / "router")
    page = visit(start(tmp_path / "router"), "#policy")
    expect(page.locator(".change")).to_contain_text("Live now, nothing is automated")
    tried(page, few[0][0]).to_contain_text("No threshold is set")
    tried(page, UNSURE).to_contain_text("Unlike the examples")


def test_an_alarm_takes_over_the_policy_page_with_its_time_and_the_next_steps(start, fitted, tmp_path, visit):
    service = start(with_policy(fitted, tmp_path / "router", lambda it: it.update(audit={"share": 1})))
    page = visit(service, "#policy")
    expect(page.locator(".lead").first).to_contain_text("Certified")
    for number in range(10):
        service.verdict(service.settle(EASY, id=number), "double_charge")
    expect(page.locator(".lead").first).to_contain_text("Budget broken")
    expect(page.locator(".alarm")).to_contain_text("The alarm rose on")
    expect(page.locator(".alarm pre").last).to_contain_text("--clear-alarm")


@pytest.mark.skipif("TRIAGE_TEST_AXE" not in os.environ, reason='No axe-core. Run: eval "$(.ci/axe)"')
@pytest.mark.parametrize(("scheme", "device"), [("light", {}), ("dark", PHONE)])
def test_every_page_and_the_report_pass_an_accessibility_check(
    start, fitted, few, tmp_path, visit, scheme, device
):
    service = start()
    waiting(service, 1)
    service.settle(EASY)
    page, faults = visit(service, color_scheme=scheme, **device), {}

    def check(name):
        page.evaluate(f"() => {{ {Path(os.environ['TRIAGE_TEST_AXE']).read_text(encoding='utf-8')} }}")
        found = page.evaluate("axe.run({ runOnly: ['wcag2a', 'wcag2aa', 'wcag21aa'], preload: false })")[
            "violations"
        ]
        faults.update({(name, it["id"]): [node["html"][:120] for node in it["nodes"]] for it in found})

    shows(page, "1")
    check("Review")
    for name, ready in (("Find", ".found .choice"), ("Policy", ".change p"), ("Live", ".overview")):
        page.get_by_role("link", name=name).click()
        expect(page.locator(ready).first).to_be_visible()
        check(name)
    tried(page, EASY).to_be_visible()
    check("Try")

    wrong = [(text, few[-at][1]) for at, (text, _) in enumerate(few)]
    run("eval", fitted, write_pairs(tmp_path / "test.csv", wrong), "--html", tmp_path / "report.html")
    page = page.context.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    check("the report")
    assert faults == {}
    assert set(
        page.evaluate("[...document.querySelectorAll('.scroll')].map(it => it.scrollWidth - it.clientWidth)")
    ) == {0}


@pytest.mark.skipif("TRIAGE_TEST_FIREFOX" not in os.environ, reason='No Firefox. Run: eval "$(.ci/firefox)"')
def test_in_firefox_a_tab_in_the_background_claims_nothing_and_keeps_its_ticket(start):
    from selenium import webdriver

    service, programs = start(), Path(os.environ["TRIAGE_TEST_FIREFOX"])
    options = webdriver.FirefoxOptions()
    options.binary_location = str((programs / "firefox").resolve())
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(str(programs / "geckodriver"))) as firefox:

        def says(words):
            wait_until(lambda: words in firefox.find_element("css selector", "main").text, 20)

        def hide_console():
            firefox.switch_to.window(other)
            wait_until(lambda: firefox.execute_script("return localStorage.console") == "hidden", 20)

        firefox.get(str(service.http.base_url))
        says("Nothing to review")
        firefox.execute_script(
            "document.onvisibilitychange = () => (localStorage.console = document.visibilityState)"
        )
        console = firefox.current_window_handle
        firefox.switch_to.new_window("tab")
        other = firefox.current_window_handle
        firefox.get(f"{service.http.base_url}/console/icon.svg")
        hide_console()
        waiting(service, 1)
        time.sleep(2.5)
        assert service.stats.review.taken == 0
        firefox.switch_to.window(console)
        says(UNSURE)

        wait_until(lambda: not firefox.find_elements("css selector", "[aria-busy]"))
        hide_console()
        lapse(service)
        firefox.switch_to.window(console)
        says("no longer held for you")
        webdriver.ActionChains(firefox).send_keys("login", webdriver.Keys.ENTER).perform()
        says("Nothing to review")
        assert verdict(service, 1) == "login_trouble"
        for name, words in (
            ("Find", "#1"),
            ("Policy", "Would be automated"),
            ("Live", "Flow through the tiers"),
        ):
            firefox.find_element("link text", name).click()
            says(words)
