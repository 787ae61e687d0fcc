"""Falling back on a large model, and learning from it. The model is a stand-in that replays known answers."""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
from conftest import DEMO
from distilling import teaching
from service_fixtures import needs_redis, running, stored
from service_rig import wait_until
from typer.testing import CliRunner

from triage_router import InputError, ModelError, PolicyError, Router
from triage_router.cli import app
from triage_router.queues.store import Store
from triage_router.store.dataset import Dataset

pytest_plugins = ["service_fixtures"]

LABELS = ("order_tracking", "login_trouble", "invoice_request", "double_charge")
CALLS = 260


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return " ".join(result.stdout.split())


def write(path, pairs):
    path.write_text("".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in pairs))
    return path


@pytest.fixture(scope="module")
def known(pairs):
    return list({text: label for text, label in pairs if label in LABELS and len(text) < 140}.items())


@pytest.fixture(scope="module")
def teacher(pairs):
    """It is right on the four labels, and calls every other message a double charge."""
    with teaching({text: label if label in LABELS else "double_charge" for text, label in pairs}) as server:
        yield server


@pytest.fixture(scope="module")
def distilled(known, teacher, tmp_path_factory, _own_cache):
    path, before = tmp_path_factory.mktemp("distilled"), len(teacher.asked)
    texts = [text for text, _ in known] * 2
    options = {"max_error": 0.1, "max_calls": CALLS, "llm_price": "1000/0", **teacher.options}
    # With no gate, messages on other topics reach the fallback.
    (path / "own.yaml").write_text("{tiers: [{name: small, kind: head}], out_of_scope: {share: 0}}")
    Router.distil(texts, labels=LABELS, policy=path / "own.yaml", **options).save(path)
    return path, teacher.asked[before:]


@pytest.fixture
def student(distilled, tmp_path):
    return shutil.copytree(distilled[0], tmp_path / "student")


@pytest.fixture(scope="module")
def unsure(distilled, pairs):
    others = [text for text, label in pairs if label not in LABELS and len(text) < 80][:200]
    decisions = Router.load(distilled[0]).route(others)
    return [text for text, it in zip(others, decisions, strict=True) if it.reason == "fallback"]


def test_distil_stops_at_its_cap_asks_nothing_twice_and_certifies_on_random_messages(distilled):
    path, asked = distilled
    assert len(set(asked)) == len(asked) == CALLS - 3
    data = Dataset.read(Router.load(path).folder)
    assert {it.origin for it in data.certify} == {"model_random"}
    assert {it.origin for it in data.train} == {"model_random", "model"}


def test_the_student_decides_most_with_no_call_and_the_rest_gets_the_teachers_answer(
    distilled, known, unsure
):
    router = Router.load(distilled[0])
    new = [(text, label) for text, label in known if text not in distilled[1]]
    decisions = router.route([text for text, _ in new])
    own = [(it, label) for it, (_, label) in zip(decisions, new, strict=True) if it.reason == "confident"]
    assert len(own) > 0.8 * len(new)
    assert sum(it.label != label for it, label in own) <= 0.1 * len(own)
    assert {(it.certificate, len(it.trace)) for it, _ in own} == {(router.certificate, 1)}
    fallen = router.route(unsure)
    assert {(it.outcome, it.label, it.trace[1].answer, it.certificate) for it in fallen} == {
        ("decided", "double_charge", "double_charge", None)
    }
    assert any(it.trace[0].answer != "double_charge" for it in fallen)


@pytest.mark.parametrize("drops_teacher", [False, True])
def test_agreement_never_reads_as_accuracy(student, known, drops_teacher, tmp_path):
    if drops_teacher:
        folder = Router.load(student).folder
        policy = folder.plan.policy
        (student / "policy.yaml").write_text(policy.with_tiers(policy.tiers[:1]).model_dump_json())
        run("policy", student, "--write")
    router = Router.load(student)
    assert router.certificate.startswith("agreement-")
    for said in (" ".join(router.summary().split()), run("policy", student)):
        assert said.startswith("Agreement is certified, and accuracy is not")
        assert "Agreement is not accuracy" in said
        assert not {"wrong", "right"} & set(
            said.partition("No person's label")[2].partition("A model")[0].split()
        )
    assert "Checking 29 random messages" in " ".join(router.summary().split())
    assert "disagreement" in run("policy", student, "--max-error", "20%")
    assert json.loads(run("policy", student, "--json"))["basis"] == "agreement"
    assert "nothing bounds its errors" in run("eval", student, write(tmp_path / "a.jsonl", known[:20]))


def test_cost_follows_the_tokens_that_the_server_counted_and_the_share_of_calls(
    student, known, unsure, tmp_path
):
    tokens = Router.load(student).folder.manifest.tiers["large"].tokens
    assert tokens[1] == 3
    file = write(
        tmp_path / "a.jsonl", [(unsure[0], "login_trouble"), *[("Where is my parcel?", "order_tracking")] * 3]
    )
    result = json.loads(run("eval", student, file, "--json", "--html", tmp_path / "report.html"))
    assert (result["cost"]["routed"], result["cost"]["all_to_model"]) == pytest.approx(
        (tokens[0] / 4, tokens[0])
    )
    assert (result["by_fallback"], result["wrong_by_fallback"], result["error"]) == (1, 1, 0)
    assert result["cost"]["sentence"] in (tmp_path / "report.html").read_text()
    assert "if all went to teacher" in run("policy", student)


def test_an_edit_of_the_price_keeps_the_certificate(student, edit):
    before = Router.load(student).certificate
    edit(student, "call", 0.5)
    edit(student, "prompt_tokens", 0)
    assert Router.load(student).certificate == before
    assert "against 500.00 if all" in run("policy", student)


@pytest.mark.parametrize("weak", [False, True])
def test_peoples_labels_prove_accuracy_and_cover_the_fallback_only_if_it_is_good(known, weak):
    checked, rest = known[::3], known[1::3]
    # The weak teacher errs on the checked messages alone, so that its student is as good as the other's.
    with teaching(dict(rest) | {text: LABELS[0] if weak else label for text, label in checked}) as server:
        texts = [text for text, _ in rest]
        router = Router.distil(texts, labels=LABELS, certify=checked, max_error=0.05, **server.options)
        assert max(Counter(server.asked).values()) == 1
    said, evidence = " ".join(router.summary().split()), router.folder.evidence
    assert said.startswith("Certified: ")
    assert "agreement" not in router.certificate
    assert ("teacher alone on 100.0%" in said) == evidence.covers_fallback == (not weak)


def test_a_killed_run_repeats_only_the_calls_that_were_in_flight(known, tmp_path):
    file, held = write(tmp_path / "messages.jsonl", known[:90]), threading.Event()
    (tmp_path / "labels.csv").write_text("\n".join(["label", *LABELS]))
    with teaching(dict(known)) as server:
        server.before_answer = lambda count: count > 30 and held.wait(120)
        words = ["distil", file, "--labels", tmp_path / "labels.csv", "--out", tmp_path / "router"]
        words += ["--llm-url", server.options["llm_url"], "--llm-model", "teacher"]
        with subprocess.Popen(
            [sys.executable, "-m", "triage_router", *map(str, words)], env=os.environ
        ) as first:
            try:
                wait_until(lambda: len(server.asked) > 31 and _kept(server) == 30, 120)
            finally:
                first.kill()
        held.set()
        answered = server.asked[:30]
        run(*words)
    times = Counter(server.asked)
    assert {times[text] for text in answered} == {1}
    assert 0 < sum(times.values()) - len(times) <= 32
    assert Router.load(tmp_path / "router").folder.manifest.examples >= len(times)


def _kept(server):
    files = sorted((Path(os.environ["TRIAGE_CACHE_DIR"]) / "calls").glob("distil-*"), key=os.path.getmtime)
    return len(files[-1].read_text().split("\n")) - 1


def test_a_model_that_gives_no_labels_stops_the_run_and_is_asked_again_once_mended(known):
    texts = [text for text, _ in known[:40]]
    with teaching(dict.fromkeys(texts, "no idea")) as server:
        with pytest.raises(ModelError, match="invalid_reply"):
            Router.distil(texts, labels=LABELS, **server.options)
        server.answers = dict.fromkeys(server.answers, "login trouble")
        router = Router.distil(texts, labels=LABELS, **server.options)
    assert {it.label for it in Dataset.read(router.folder).samples} == {"login_trouble"}


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"max_calls": 5}, "--max-calls is 5"),
        ({"llm_url": None, "llm_model": None}, "--llm-url"),
        ({"llm_price": "cheap"}, "2/8"),
        ({"preset": "moderation"}, "moderation"),
    ],
)
def test_distil_refuses_before_any_call(known, teacher, options, says):
    before = len(teacher.asked)
    with pytest.raises(InputError, match=says):
        Router.distil([text for text, _ in known], labels=LABELS, **teacher.options | options)
    assert len(teacher.asked) == before


@needs_redis
def test_a_refit_learns_the_services_fallback_answers_but_not_over_a_persons(student, unsure, teacher, rig):
    url, (routed, queued, judged, erased) = rig.redis().url, unsure[:4]
    with running(student, store := Store.connect(url)) as service:
        assert service.route(routed)["reason"] == service.settle(queued)["decision"]["reason"] == "fallback"
        service.verdict(service.settle(judged), "login_trouble").raise_for_status()
        service.route(erased, id="forget-me")
        service.http.delete("/v1/messages/forget-me").raise_for_status()
        assert "forget-me" not in stored(store, but="activity")
    before = len(teacher.asked)
    said = run("refit", student, "--redis", url, "--promote")
    # Only a person's label can show how often the fallback is right.
    assert teacher.asked[before:] in ([], [judged])
    assert "First suggestion agrees with teacher" in said
    router = Router.load(student)
    learned = {
        it.text: (it.label, it.origin) for it in Dataset.read(router.folder).train if it.text in unsure
    }
    by_model = ("double_charge", "model")
    assert learned == {routed: by_model, queued: by_model, judged: ("login_trouble", "review")}
    assert router.certificate.startswith("agreement-")


def test_a_refit_on_peoples_labels_turns_agreement_into_accuracy(student, distilled, known, tmp_path):
    file = write(tmp_path / "checked.jsonl", [it for it in known if it[0] not in distilled[1]])
    run("refit", student, "--certify", file, "--quick", "--promote")
    router = Router.load(student)
    assert router.summary().startswith("Certified: ")
    assert "agreement" not in router.certificate


def test_with_labels_alone_a_server_sees_every_label_and_its_answer_is_taken(tmp_path, edit):
    labels, text = [f"team {number}" for number in range(70)], "Is it team 1 or team 2?"
    with teaching({text: "team 69"}) as server:
        Router.fit(labels=labels, **server.options).save(tmp_path)
        decision = Router.load(tmp_path).route(text)
        assert (decision.label, decision.reason, decision.certificate) == ("team 69", "fallback", None)
        edit(tmp_path, "hold", "[team 69]")
        assert Router.load(tmp_path).route(text).reason == "label_held"
        server.answers.clear()
        failed = Router.load(tmp_path).route(text)
        assert (failed.outcome, failed.reason) == ("review", "invalid_reply")


def test_with_no_examples_a_pooled_server_is_not_drowned_by_the_names():
    labels, text = [f"team {number}" for number in range(12)], "Which team is it, 1 or 2?"
    ranked = Router.fit(labels=labels, preset="fast").route(text).candidates
    with teaching({text: ranked[6].label}) as server:
        decision = Router.fit(labels=labels, fallback=False, **server.options).route(text)
    assert decision.reason != "fallback"
    assert decision.candidates[0].label == decision.trace[1].answer == ranked[6].label


def test_only_a_later_last_tier_can_be_a_fallback(tmp_path):
    (tmp_path / "policy.yaml").write_text("tiers: [{name: a, kind: generative, model: m, fallback: true}]")
    with pytest.raises(PolicyError, match="last"):
        Router.fit(labels=LABELS, policy=tmp_path / "policy.yaml")


def test_unlabelled_messages_make_a_router_of_names_better_and_are_shown_as_no_examples(pairs):
    short = [pair for pair in pairs if len(pair[0]) < 90]
    texts, scored, labels = [text for text, _ in short[:400]], short[400:600], sorted({it for _, it in pairs})

    def right(router):
        decisions = router.route([text for text, _ in scored])
        return sum(it.candidates[0].label == label for it, (_, label) in zip(decisions, scored, strict=True))

    taught = Router.fit(labels=labels, preset="fast", unlabelled=texts)
    assert right(taught) > right(Router.fit(labels=labels, preset="fast")) + 10
    assert taught.certificate is None
    assert "Checking 59 random messages" in " ".join(taught.summary().split())
    assert not taught.route(texts[0], examples=True).candidates[0].examples


def test_the_guessed_threshold_is_stricter_where_labels_are_many_and_alike():
    def threshold(labels):
        return Router.fit(labels=labels, preset="fast").folder.plan.policy.tiers[0].threshold

    verbs, things = (
        ("fix", "replace", "order", "return", "clean"),
        ("chair", "desk", "table", "lamp", "shelf"),
    )
    alike = [
        f"{verb} {kind} {thing}" for verb in verbs for thing in things for kind in ("office", "home", "old")
    ]
    assert threshold(DEMO / "labels.csv") == 0.9
    assert threshold(alike) > 0.97
