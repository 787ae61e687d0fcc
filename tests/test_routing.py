import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import pandas as pd
import pytest

import triage_router
from triage_router import InputError, Message, Router
from triage_router.policies.base.results import Failure, Scores

TRACKING = "Where is my parcel? The tracking page has not updated for days."
FILLER = "The weather was mild and the garden looked fine, so we walked to the lake. "


def essence(decision):
    return decision.outcome, decision.label, decision.reason, pytest.approx(decision.confidence, abs=1e-4)


def test_a_clear_message_is_decided_under_the_certificate(router):
    decision = router.route(Message(TRACKING, id="17"))
    assert (decision.id, decision.outcome, decision.label) == ("17", "decided", "order_tracking")
    assert decision.certificate == router.certificate is not None
    assert decision.confidence >= decision.trace[0].threshold
    assert json.loads(json.dumps(decision.to_dict()))["candidates"][0]["label"] == "order_tracking"


@pytest.mark.parametrize("text", ["bees pollinate clover", "qwpz xkcv", "who won the 1998 world cup"])
def test_unrelated_text_goes_to_review(router, text):
    decision = router.route(text)
    assert (decision.outcome, decision.label, decision.certificate) == ("review", None, None)
    assert decision.reason in ("out_of_scope", "unsure")


def test_a_review_still_shows_the_guess(folder, edit):
    edit(folder, "threshold", "1")
    decision = Router.load(folder).route("charged twice and the parcel never came")
    shares = [each.probability for each in decision.candidates]
    assert decision.outcome == "review"
    assert len(shares) == 10 and shares == sorted(shares, reverse=True) and sum(shares) <= 1
    assert shares[0] == decision.confidence < decision.trace[0].threshold


def test_nearest_examples_come_on_request_only(router, pairs):
    assert "examples" not in router.route(TRACKING).to_dict()["candidates"][0]
    first = router.route(TRACKING, examples=True).candidates[0]
    assert len(first.examples) == 2
    assert {(text, "order_tracking") for text in first.examples} <= set(pairs)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "no_text"),
        (" \n\u200b", "no_text"),
        (None, "no_text"),
        ("🙂", "unreadable"),
        ("?!", "unreadable"),
        ("พัสดุของฉันยังมาไม่ถึงเลย", "unreadable"),
        pytest.param("a" * 1_000_001, "too_long", id="long"),
    ],
)
def test_text_that_cannot_be_read_gets_a_review_with_its_reason(router, text, reason):
    decision = router.route(text)
    assert (decision.outcome, decision.reason) == ("review", reason)


def test_terse_text_gets_a_sensible_guess(router):
    assert router.route("yo refund pls").candidates[0].label == "refund_status"


def test_styled_and_broken_up_letters_read_as_plain_ones(router):
    wide = "".join(chr(ord(each) + 0xFEE0) if each.isalpha() else each for each in TRACKING)
    for styled in (wide, TRACKING.replace("parcel", "par\u200bcel\ud800"), TRACKING.replace(" ", "\xa0")):
        decision = router.route(styled)
        assert essence(decision) == essence(router.route(TRACKING))
        assert decision.revision != router.route(TRACKING).revision


def test_a_very_long_ticket_can_be_automated_and_says_what_was_unread(router):
    text = " ".join([TRACKING] * 2000)
    decision = router.route(text)
    assert (decision.label, decision.unread) == ("order_tracking", len(text) - 8000)


def test_the_end_of_a_long_text_is_read(router):
    harmless = FILLER * 240
    without, buried = router.route([harmless, harmless + TRACKING * 3])
    assert without.outcome == "review" and without.unread > 0

    def tracking(decision):
        return sum(each.probability for each in decision.candidates if each.label == "order_tracking")

    assert tracking(buried) > tracking(without)


def test_a_subject_is_read_with_the_text(router):
    assert router.route(Message("please help", subject="I forgot my password")).label == "login_trouble"


def test_a_decision_does_not_depend_on_its_batch(router, texts):
    together = router.route([*texts, *[FILLER * 10] * 31])
    assert [essence(router.route(text)) for text in texts] == [
        essence(each) for each in together[: len(texts)]
    ]


def test_parallel_callers_get_what_they_would_in_series(router, texts):
    mixed = [text * (1 + 8 * (at % 2)) for at, text in enumerate(texts[:32])]
    with ThreadPoolExecutor(32) as pool:
        assert list(map(essence, pool.map(router.route, mixed))) == list(map(essence, router.route(mixed)))


@pytest.mark.parametrize("given", [[7], b"hello", {"text": TRACKING}])
def test_something_that_is_no_message_is_refused(router, given):
    with pytest.raises(InputError, match=r"got (int|bytes|dict)"):
        router.route(given)


def test_a_tables_empty_cells_read_as_empty(router):
    column = pd.Series([pd.NA, float("nan"), Message(TRACKING, subject=float("nan"))])
    assert [each.reason for each in router.route(column)] == ["no_text", "no_text", "confident"]


def test_the_state_survives_a_queue(router):
    (state,) = router.cascade.run([Message(TRACKING)])
    assert json.loads(json.dumps(asdict(state)))["logs"] == list(state.logs)


def test_fast_routing_imports_no_torch(fitted):
    route = f"triage_router.Router.load({str(fitted)!r}).route('hi')"
    script = f"import sys, triage_router; {route}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_the_language_model_loads_only_when_a_message_reaches_it(two_tiers):
    router = Router.load(two_tiers)
    easy = router.route("I forgot my password and cannot log in")
    assert [step.tier for step in easy.trace] == ["small"]
    assert router.cascade.tiers[1]._connected is None


def test_unsure_messages_escalate_and_only_ever_get_real_labels(two_tiers, texts):
    router = Router.load(two_tiers)
    escalated = [each for each in router.route(texts) if len(each.trace) == 2]
    assert escalated
    for decision in escalated:
        assert decision.trace[0].confidence < decision.trace[0].threshold
        assert decision.tier == "large" and decision.trace[1].label in router.labels


class Broken:
    def __init__(self, answer):
        self.answer = answer

    def score(self, batch):
        return [self.answer(query) for query in batch]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (lambda query: Failure("tier_unavailable", "timed out"), "tier_unavailable"),
        (lambda query: 1 / 0, "tier_unavailable"),
        (lambda query: Scores({"label": (float("nan"),) * len(query.candidates)}), "invalid_reply"),
    ],
)
def test_a_failed_tier_sends_to_review_with_the_earlier_guess(two_tiers, texts, answer, reason):
    router = Router.load(two_tiers)
    router.cascade = replace(router.cascade, tiers=[router.cascade.tiers[0], Broken(answer)])
    escalated = [each for each in router.route(texts) if len(each.trace) == 2]
    assert {(each.outcome, each.reason) for each in escalated} == {("review", reason)}
    assert all(each.candidates[0].label == each.trace[0].label for each in escalated)


def test_a_decision_is_made_of_public_names_and_has_its_id_as_a_string(router):
    decision = router.route(Message(TRACKING, id=17))
    assert decision.id == "17"
    assert isinstance(decision.candidates[0], triage_router.Suggestion)
    assert isinstance(decision.trace[0], triage_router.Step)
    assert all(getattr(triage_router, name) for name in triage_router.__all__)


def test_a_budget_is_taken_as_the_command_line_takes_it(few):
    assert Router.fit(few, preset="fast", max_error="2%").folder.plan.policy.max_error == 0.02
    for wrong in ("two", "200%", [0.02], 2):
        with pytest.raises(InputError, match="not a share between 0 and 1"):
            Router.fit(few, preset="fast", max_error=wrong)
