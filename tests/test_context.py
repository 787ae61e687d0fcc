import csv
import json
import shutil

import numpy as np
import pytest

from triage_router import InputError, Message, PolicyError, Router
from triage_router.learning.sampling import Pick
from triage_router.learning.sheet import write_sheet
from triage_router.learning.verdicts import read_verdicts
from triage_router.policies.spec.policy_file import read_preset
from triage_router.queues.kept.export import save_rows
from triage_router.reading.context import context_of
from triage_router.reading.files import open_messages, read_examples
from triage_router.store.dataset import Dataset
from triage_router.store.folder import RouterFolder


def write(path, header, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


@pytest.fixture(scope="module")
def tickets(tmp_path_factory, few):
    rows = [(at, text, label, ("Gold", "free")[at % 2], "bug", "") for at, (text, label) in enumerate(few)]
    header = ["id", "text", "team", "Service Plan", "type", "empty"]
    return write(tmp_path_factory.mktemp("tickets") / "tickets.csv", header, rows)


@pytest.fixture(scope="module")
def with_context(tmp_path_factory, tickets):
    path = tmp_path_factory.mktemp("with_context")
    Router.fit(tickets, preset="fast", context_columns=["service_plan", "type"]).save(path)
    return path


def value(given, name="plan"):
    return context_of(Message("", metadata={name: given}), [name]).get(name)


def test_a_name_matches_whatever_its_case_spaces_and_underscores():
    message = Message("", metadata={"ServicePlan": " Gold  Plus ", 7: "x"})
    assert context_of(message, ["service_plan", "region"]) == {"service_plan": "gold plus"}


def test_a_value_is_the_same_in_every_format():
    assert {value(it) for it in (3, 3.0, "3", "3.0", np.int64(3), np.float32(3))} == {"3"}
    assert {value(it) for it in (True, "TRUE", np.True_)} == {"true"}
    assert (value(0), value(False), value("1.10")) == ("0", "false", "1.10")


def test_empty_and_nested_values_are_left_out():
    assert {value(it) for it in (None, " ", float("nan"), "NaN", ["a"], {"a": 1}, 10**5000)} == {None}


def test_an_address_stands_as_its_domain():
    assert value("Ann Lee <Ann@Example.com>") == value("bob@example.com") == "example.com"
    for metadata in ({"sender": "a@example.com"}, {"headers": {"From": "A <a@Example.com>"}}):
        assert context_of(Message("", metadata=metadata), ["sender_domain"]) == {
            "sender_domain": "example.com"
        }


def test_huge_metadata_gives_a_short_value():
    metadata = {**dict.fromkeys(map(str, range(100_000))), "plan": "x" * 10**6}
    assert context_of(Message("", metadata=metadata), ["plan", "region"]) == {"plan": "x" * 200}


def test_a_fit_keeps_the_context_and_no_other_column(with_context):
    folder = Router.load(with_context).folder
    assert folder.plan.policy.context_columns == ("service_plan", "type")
    assert {tuple(sorted(it.message.metadata)) for it in Dataset.read(folder).samples} == {
        ("service_plan", "type")
    }


def test_the_label_column_never_becomes_metadata(tickets):
    found = read_examples(tickets, label_column="team", fields=["team", "type"])
    with open_messages(tickets, fitted=found.columns, fields=["team", "type"]) as file:
        assert next(file.rows).message.metadata == found.examples[0].message.metadata == {"type": "bug"}


def test_a_data_frame_carries_its_fields():
    frame = pytest.importorskip("pandas").DataFrame(
        {"text": ["a", "b"], "label": ["x", "y"], "Seats": [3, None], "tags": [["vip"], []]}
    )
    found = read_examples(frame, fields=["seats", "tags"]).examples
    assert [it.message.metadata for it in found] == [{"seats": "3", "tags": ["vip"]}, {"tags": []}]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("region", 'no column named "region". Its columns are id, text'),
        ("Text", "holds the text"),
        ("team", "holds the label"),
        ("id", "holds the id"),
        ("empty", 'no values in "empty"'),
        ("sender_domain", 'one named "sender"'),
        (" ", "name has 1 to 200 characters"),
    ],
)
def test_a_column_that_cannot_be_context_is_refused(tickets, name, said):
    with pytest.raises(InputError, match=said):
        Router.fit(tickets, preset="fast", label_column="team", context_columns=name)


def test_a_certify_file_needs_the_context_too(tickets, few):
    with pytest.raises(InputError, match='no column named "type"'):
        Router.fit(tickets, preset="fast", context_columns="type", certify=few)


def test_moderation_takes_no_context(tickets):
    with pytest.raises(InputError, match="--context-column does not apply"):
        Router.fit(tickets, preset="moderation", context_columns="type")
    policy = read_preset("moderation")
    with pytest.raises(ValueError, match="context_columns has no effect"):
        policy.model_validate(policy.model_dump() | {"context_columns": ["type"]})


def test_editing_the_context_columns_needs_a_new_fit(folder, edit):
    edit(folder, "context_columns", "[plan]")
    with pytest.raises(PolicyError, match="changes context_columns"):
        Router.load(folder)


@pytest.mark.parametrize("command", ["route", "eval"])
def test_a_file_without_a_context_column_gets_one_warning(with_context, few, triage, tmp_path, command):
    rows = [(*pair, json.dumps({"Type": "bug"})) for pair in few]
    done = triage(command, with_context, write(tmp_path / "new.csv", ["text", "team", "metadata"], rows))
    assert done.returncode == 0
    assert " ".join(done.stderr.split()).count('no values for "service_plan", which') == 1


def contexts(folder, file):
    return [
        context_of(it.original, ["service_plan"]) for it in read_verdicts(RouterFolder.open(folder), [file])
    ]


def test_a_sheet_brings_the_context_back(with_context, texts, triage, tmp_path):
    new, sheet = (
        write(tmp_path / "new.csv", ["text", "ServicePlan"], [(it, "Gold") for it in texts[:20]]),
        tmp_path / "sheet.csv",
    )
    done = triage(
        "sample", new, "--router", with_context, "--out", sheet, "--certify-rows", 3, "--train-rows", 0
    )
    assert done.returncode == 0, done.stderr
    header, *rows = csv.reader(sheet.read_text(encoding="utf-8-sig").splitlines(keepends=True))
    rows[-1][header.index("label")] = "order_tracking"
    assert contexts(with_context, write(sheet, header, rows)) == [{"service_plan": "gold"}] * 3


def test_a_sheet_keeps_the_context_of_metadata_that_fills_a_cell(tmp_path):
    message = Message("Hello", metadata={"plan": "gold", "headers": "x" * 40_000})
    write_sheet(tmp_path / "sheet.csv", [Pick(message, certify=True)], [])
    with open_messages(tmp_path / "sheet.csv") as file:
        assert next(file.rows).message.metadata == {"plan": "gold"}


@pytest.mark.parametrize("name", ["verdicts.csv", "verdicts.jsonl"])
def test_exported_verdicts_bring_the_context_back(with_context, tmp_path, name):
    save_rows(
        [{"text": "Hi", "label": "order_tracking", "metadata": {"Service Plan": "Gold"}}], tmp_path / name
    )
    assert contexts(with_context, tmp_path / name) == [{"service_plan": "gold"}]


def test_examples_of_a_new_label_keep_their_context(with_context, triage, tmp_path):
    folder = shutil.copytree(with_context, tmp_path / "router")
    more = write(
        tmp_path / "more.csv", ["text", "team", "service plan"], [("An interview?", "press", "Gold")]
    )
    assert triage("labels", "add", folder, "press", "--examples", more).returncode == 0
    (added,) = [it for it in Dataset.read(RouterFolder.open(folder)).samples if it.label == "press"]
    assert added.message.metadata == {"service_plan": "Gold"}
