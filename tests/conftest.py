import csv
import os
import shutil
import signal
import subprocess
import sys
from importlib import resources
from pathlib import Path

import pytest

from triage_router import Router

DEMO = Path(str(resources.files("triage_router.demo"))) / "data"
SMALL_LLM = "google/flan-t5-small"
# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The tutorials take longest. Started last, they would leave the other core idle."""
    items.sort(key=lambda item: item.path.stem != "test_tutorials")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """A cache left by an earlier run must not stand in for the code under test."""
    os.environ["TRIAGE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def pairs():
    with (DEMO / "examples.csv").open(encoding="utf-8", newline="") as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


@pytest.fixture(scope="session")
def few(pairs):
    """Twenty short examples each of three labels, for fits that have to be quick."""
    labels = ("order_tracking", "login_trouble", "invoice_request")
    return [
        pair for label in labels for pair in [it for it in pairs if it[1] == label and len(it[0]) < 80][:20]
    ]


@pytest.fixture(scope="session")
def texts():
    with (DEMO / "messages.csv").open(encoding="utf-8", newline="") as file:
        return [row["text"] for row in csv.DictReader(file)]


@pytest.fixture(scope="session")
def fitted(tmp_path_factory, _own_cache):
    """The demo's examples on the fast preset, certified at 8%. Tests that edit it use `folder`."""
    path = tmp_path_factory.mktemp("fitted")
    Router.fit(DEMO / "examples.csv", labels=DEMO / "labels.csv", preset="fast", max_error=0.08).save(path)
    return path


@pytest.fixture(scope="session")
def router(fitted):
    return Router.load(fitted)


@pytest.fixture
def folder(fitted, tmp_path):
    return Path(shutil.copytree(fitted, tmp_path / "router"))


@pytest.fixture(scope="session")
def two_tiers(tmp_path_factory, pairs, _own_cache):
    path = tmp_path_factory.mktemp("two_tiers")
    short = [pair for pair in pairs if len(pair[0]) < 70][:500]
    Router.fit(short, llm_model=SMALL_LLM, max_error=0.1).save(path)
    return path


@pytest.fixture(scope="session")
def triage():
    """Runs the real command."""

    def run(*arguments, stdin=""):
        command = [sys.executable, "-m", "triage_router", *map(str, arguments)]
        return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", check=False)

    return run


@pytest.fixture(scope="session")
def edit():
    """Edits a folder's policy.yaml as a person would: the first line with this key gets this value."""

    def change(path, key, value):
        lines = (path / "policy.yaml").read_text(encoding="utf-8").splitlines()
        at = next(at for at, line in enumerate(lines) if line.strip().startswith(f"{key}:"))
        lines[at] = f"{lines[at].partition(':')[0]}: {value}"
        (path / "policy.yaml").write_text("\n".join(lines), encoding="utf-8")

    return change
