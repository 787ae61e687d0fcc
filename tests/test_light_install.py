"""The light install, imitated by hiding what it lacks. benchmarks/install.py makes a real one."""

import re
import sys
import tomllib
from pathlib import Path

import numpy as np
from service_fixtures import BLOCKED, EASY
from service_rig import with_tier

from triage_router.shortlist import neighbours

pytest_plugins = ["service_fixtures"]

ROOT = Path(__file__).parent.parent
LEFT_OUT = [
    "faiss",
    "onnx",
    "openpyxl",
    "peft",
    "pyarrow",
    "sentence_transformers",
    "skops",
    "torch",
    "transformers",
]
LIGHT = f"""
import sys
class Hide:
    def find_spec(self, name, *_):
        if name in {LEFT_OUT}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Hide())
from triage_router.cli import main
main()
"""


def test_its_requirements_are_the_others_of_the_full_install():
    full = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    kept = [
        it for it in full if re.match(r"[\w-]+", it)[0].removesuffix("-cpu").replace("-", "_") not in LEFT_OUT
    ]
    assert [it for it in (ROOT / "requirements/serving.txt").read_text().splitlines() if it[0] != "#"] == kept


def test_it_serves_labels_and_moderation_and_says_what_the_rest_needs(rig, fitted, screening):
    def triage(*arguments):
        return rig.run([sys.executable, "-c", LIGHT, *arguments])

    servers = [triage("serve", it, "--port", 0, "--data", rig.path("data")) for it in (fitted, screening)]
    two_tiers = with_tier(fitted, rig.path("router"), model="google/flan-t5-small")
    refused = [triage("serve", two_tiers, "--port", 0, "--data", rig.path("data")), triage("demo", "--fast")]
    labels, posts = map(rig.client, servers)
    labels.post("/v1/messages", json={"text": "bees pollinate clover"})
    assert labels.get("/v1/results?wait=30").json()["results"][0]["status"] == "review"
    assert labels.post("/v1/leases", json={"explain": True}).json()["items"]
    assert labels.post("/v1/route", json={"text": EASY}).json()["label"] == "order_tracking"
    assert posts.post("/v1/route", json={"text": BLOCKED}).json()["action"] == "block"
    for process in refused:
        assert process.popen.wait() == 2 and "pip install ." in process.log.read_text()


def test_numpy_finds_the_neighbours_that_faiss_does(monkeypatch):
    chance = np.random.default_rng(0)
    vectors, queries = (chance.normal(size=(rows, 16)).astype(np.float32) for rows in (400, 9))
    owners = np.arange(400) // 2

    def best():
        return neighbours.Neighbours(vectors, np.arange(0, 400, 3), 20).best_per_label(queries, owners, None)

    expected = best()
    monkeypatch.setattr(neighbours, "faiss", None)
    assert np.allclose(best(), expected, atol=1e-5)
