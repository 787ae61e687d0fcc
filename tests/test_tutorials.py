"""Runs each tutorial's `sh` blocks as they stand, in an empty folder. A stand-in plays the large model."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from distilling import teaching

TUTORIALS = Path(__file__).parent.parent / "docs" / "tutorials"
# benchmarks/install.py points this at an install from a wheel or from git.
PROGRAMS = os.environ.get("TRIAGE_TEST_PROGRAMS", Path(sys.executable).parent)


@pytest.fixture
def follow(tmp_path):
    def run(name, **variables):
        script = "".join(
            re.findall(r"```sh\n(.*?)```", (TUTORIALS / name).read_text(encoding="utf-8"), re.DOTALL)
        )
        variables |= {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
        done = subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def column(file, name):
    with file.open(encoding="utf-8", newline="") as rows:
        return [row[name] for row in csv.DictReader(rows)]


def test_tickets_from_an_export(follow, tmp_path):
    assert "Certified: the router automates" in follow("tickets.md")
    assert set(column(tmp_path / "routed.csv", "outcome")) == {"decided", "review"}


def test_a_large_models_bill(follow, tmp_path, pairs, router, texts):
    answers = dict(pairs) | {
        text: it.candidates[0].label for text, it in zip(texts, router.route(texts), strict=True)
    }
    with teaching(answers) as model:
        said = follow("large-model.md", LLM_URL=model.options["llm_url"], LLM_MODEL="teacher")
    assert "Agreement is certified" in said and "1,000 messages" in said
    assert {"confident", "fallback"} <= set(column(tmp_path / "routed.csv", "reason"))


def test_moderation(follow, tmp_path):
    said = follow("moderation.md")
    assert re.findall(r'"action": "(\w+)"', said) == ["allow", "block"]
    assert said.count("which holds the examples' text") == 1
    assert set(column(tmp_path / "ranked.csv", "action")) == {"review"}
