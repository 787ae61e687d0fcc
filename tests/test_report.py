import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from learning_fixtures import run, words, write_pairs

from triage_router import InputError
from triage_router.evaluation.measures import Routed, evaluate
from triage_router.evaluation.report import findings
from triage_router.evaluation.report.page import render_report

MARKUP = '<script>alert(1)</script><img src="x">'
RIGHT = Routed("a", "a", 0, 0.99, 0.9, "confident", True, ("a",), (1.0,))
WRONG = replace(RIGHT, truth="b", rank=1)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)
        self.text = words(self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_keeps_users_text_as_text(fitted, few, tmp_path):
    rows = [(*pair, "mail") for pair in few] + [(f"I forgot my password {MARKUP}", f"</td>{MARKUP}", MARKUP)]
    file = write_pairs(tmp_path / "a&b.csv", rows, ("text", "label", "<b>channel"))
    done = run("eval", fitted, file, "--html", tmp_path / "report.html", "--by", "<b>channel", "--json")
    result, html = json.loads(done.stdout), (tmp_path / "report.html").read_text(encoding="utf-8")
    page = Page(html)
    assert not {"script", "img", "link"} & {*page.tags} and not {"src", "href"} & page.attributes
    assert "url(" not in html and page.tags.count("svg") == 4
    assert f"</td>{MARKUP}" in page.text and "By <b>channel" in page.text and "a&b.csv" in page.text
    assert f"decided {result['automated']:.1%} of these messages" in page.text
    assert "These figures flatter the router" in page.text and str(tmp_path) not in html


@pytest.mark.parametrize(
    ("routed", "said"),
    [
        ([RIGHT] * 200, "Within the budget of 8%. Allowing"),
        ([RIGHT], "too small to prove it by itself"),
        ([RIGHT] * 9 + [WRONG], "Over the budget of 8%, perhaps by chance"),
        ([WRONG] * 10, "Over the budget of 8%. Even"),
        ([replace(RIGHT, reason="unsure", decided=False)], "Nothing is automated"),
        ([Routed("a", None, None, 0, 0, "parked", False, (), ())], "(1 parked)"),
    ],
)
def test_the_result_is_put_in_words_that_allow_for_chance(router, routed, said):
    result = evaluate(router.cascade, routed)
    assert (
        said
        in Page(
            render_report(router.folder, result, routed, ["hi"] * len(routed), standing="", source="-")
        ).text
    )


def test_the_curve_passes_through_the_router_and_ends_before_what_is_out_of_scope():
    unsure, stray = (
        replace(WRONG, reason="unsure", decided=False, confidence=0.4),
        replace(WRONG, reason="out_of_scope", decided=False),
    )
    curve = findings.trade_off(
        [stray] * 20 + [unsure] * 30 + [RIGHT] * 49 + [replace(WRONG, confidence=0.95)]
    )
    errors = {point.automated: point.error for point in curve}
    assert (errors[0.49], errors[0.5], errors[0.8], max(errors)) == (0, 1 / 50, 31 / 80, 0.8)


def test_a_label_with_one_message_is_not_the_weakest_and_automated_mistakes_lead():
    routed = [
        replace(WRONG, truth="lone", reason="label_held", decided=False, confidence=1),
        WRONG,
        *[RIGHT] * 5,
    ]
    routed += [replace(WRONG, guess="b")] * 4
    assert findings.weakest_labels(routed) == [findings.WeakLabel("b", 5, 0.8, 1, 1, "a")]
    assert [it.text for it in findings.confident_mistakes(routed, list("0123456789x"))] == ["1", "0"]


def test_the_report_never_replaces_a_file_of_another_kind(fitted, tmp_path):
    with pytest.raises(InputError, match=r"ends in \.html"):
        run("eval", fitted, tmp_path / "test.csv", "--html", tmp_path / "test.csv")
