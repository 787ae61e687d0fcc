"""Us and the peers in one run: the same cores, data and encoder. Linux only, for its reading of memory."""

import argparse
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
from collections import defaultdict
from itertools import cycle
from pathlib import Path

import numpy as np
import uvloop
from language_runs import shuffled
from peers.contenders import CONTENDERS, OURS, PRUNED, REFERENCE
from service_load import Load, serve
from service_rig import Process, free_port, open_rig, wait_until
from sklearn.linear_model import LogisticRegression

from triage_router.policies.proof.calibration import calibration_error

TRIAL = Path(__file__).parent / "peers/trial.py"
BUDGET, HELD_SHARE = 0.02, 0.2
LONG_LABELS, LONG_WORDS = 20, 120
CLIENTS, LOAD_SECONDS = 32, 15
TURNS = {"banking77": 3}
TIMED = ("rate", "p50", "p95", "start")
COLUMNS = {
    "accuracy": ("Accuracy", "{:.1%}"),
    "automated": ("Automated", "{:.1%}"),
    "wrong": ("Wrong of those", "{:.1%}"),
    "calibration": ("Calibration error", "{:.3f}"),
    "fit_seconds": ("Fit, s", "{:.0f}"),
    "rate": ("Bulk, a second", "{:,.0f}"),
    "p50": ("p50, ms", "{:.2f}"),
    "p95": ("p95, ms", "{:.1f}"),
    "start": ("Cold start, s", "{:.1f}"),
    "start_megabytes": ("MB then", "{:,.0f}"),
    "peak_megabytes": ("MB in bulk", "{:,.0f}"),
}


def pairs_of(path):
    return [(each.text, each.label) for each in shuffled(path)]


def long_messages(data, part):
    """Two Banking77 messages of one label, at random places among CLINC150's out-of-scope sentences."""
    chance, by_label = random.Random(0), defaultdict(list)
    for text, label in pairs_of(data / f"banking77/{part}.csv"):
        by_label[label].append(text)
    filler = [text for text, _ in pairs_of(data / "clinc150/oos_test.csv")]
    messages = []
    for label in chance.sample(sorted(by_label), LONG_LABELS):
        for sentences in map(list, zip(by_label[label][::2], by_label[label][1::2], strict=False)):
            while sum(len(each.split()) for each in sentences) < LONG_WORDS:
                sentences.insert(chance.randint(0, len(sentences)), f"{chance.choice(filler)}.")
            messages.append((" ".join(sentences), label))
    return chance.sample(messages, len(messages))


SETS = {
    "banking77": lambda data, part: pairs_of(data / f"banking77/{part}.csv"),
    "clinc150": lambda data, part: pairs_of(data / f"clinc150/{part}.csv"),
    "long": long_messages,
}


def quality(found, split):
    """A peer gets a logistic map to confidence, and the loosest threshold that fits its held-out messages."""
    (guesses, scores, automated), truths = zip(*found["test"], strict=True), [it[1] for it in split["test"]]
    right, scores = np.array(guesses) == truths, np.array(scores)
    confidence, automated = scores, np.array(automated)
    if automated[0] is None:
        held = np.array([score for _, score, _ in found["held"]])
        hits = np.array([it[0] == truth for it, (_, truth) in zip(found["held"], split["held"], strict=True)])
        order = np.argsort(-held)
        fitting = np.cumsum(~hits[order]) <= BUDGET * np.arange(1, len(held) + 1)
        automated = scores >= held[order][fitting].min(initial=np.inf)
        confidence = LogisticRegression(C=100).fit(held[:, None], hits).predict_proba(scores[:, None])[:, 1]
    return {
        "accuracy": right.mean(),
        "automated": automated.mean(),
        "wrong": (automated & ~right).sum() / max(automated.sum(), 1),
        "calibration": calibration_error(confidence, right),
    }


class Contender:
    def __init__(self, name, peers_python, folder, data):
        self.name, self.folder = name, folder
        self._python, self._data = sys.executable if name in (OURS, PRUNED) else peers_python, data
        self._fitted = None
        folder.mkdir()

    def command(self, step, *more):
        return [str(it) for it in (self._python, TRIAL, step, self.name, self.folder, self._data, *more)]

    def run(self, step):
        # Once fitted, nobody waits for the hub.
        environment = os.environ | ({} if step == "fit" else {"HF_HUB_OFFLINE": "1"})
        # Our fit exports its encoder afresh, as the ONNX peer's does.
        environment["TRIAGE_CACHE_DIR"] = str(self.folder.with_suffix(".cache"))
        done = subprocess.run(self.command(step), capture_output=True, text=True, env=environment)
        if done.returncode:
            raise ChildProcessError(f"{self.name} failed to {step}:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.splitlines()[-1])

    def figures(self, split):
        self._fitted = self._fitted or self.run("fit")
        found = self._fitted | self.run("measure")
        launched = time.time()
        found |= self.run("start")
        p50, p95 = np.percentile(found["alone_seconds"], [50, 95]) * 1000
        pairs = list(zip(found["alone"], found["test"], strict=False))
        return (found | quality(found, split)) | {
            "rate": len(split["test"]) / np.median(found["bulk_seconds"]),
            "p50": p50,
            "p95": p95,
            "start": found["answered_at"] - launched,
            "alike": f"{sum(one[::2] == other[::2] for one, other in pairs):,} of {len(pairs):,}",
        }


def under_load(port, texts):
    uvloop.run(Load(port, "/v1/route").clients(CLIENTS, ({"text": text} for text in texts[:128])))
    load = Load(port, "/v1/route")
    uvloop.run(load.clients(CLIENTS, ({"text": text} for text in cycle(texts)), LOAD_SECONDS))
    return load.summary() | {"a_second": round(len(load.seconds) / LOAD_SECONDS)}


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def compare_services(ours, reference, texts):
    with open_rig() as rig:
        print(f"\n{CLIENTS} clients, {OURS}:", under_load(serve(rig, ours.folder)[0].base_url.port, texts))
    port = free_port()
    server = Process(reference.command("serve", port), reference.folder / "server.log")
    try:
        wait_until(lambda: is_open(port))
        print(f"{CLIENTS} clients, {REFERENCE}:", under_load(port, texts), flush=True)
    finally:
        server.stop()


def compare(name, asked, rig):
    examples = SETS[name](asked.data, "train")
    held = round(len(examples) * HELD_SHARE)
    split = {"train": examples[held:], "held": examples[:held], "test": SETS[name](asked.data, "test")}
    file = rig.path("split.json")
    file.write_text(json.dumps(split))
    print(f"\n## {name}: {len(examples):,} examples, {len(split['test']):,} test messages\n")
    print(
        "| | "
        + " | ".join(title for title, _ in COLUMNS.values())
        + " |\n"
        + "|---" * (len(COLUMNS) + 1)
        + "|"
    )
    contenders = {
        each: Contender(each, asked.peers_python, rig.path("contender"), file) for each in CONTENDERS
    }
    # In turns, so that a slow spell of the machine falls on all three.
    turns = [
        {each: contenders[each].figures(split) for each in (OURS, PRUNED, REFERENCE)}
        for _ in range(TURNS.get(name, 1))
    ]
    rows = {
        each: first | {key: np.median([turn[each][key] for turn in turns]) for key in TIMED}
        for each, first in turns[0].items()
    }
    for each in (it for it in CONTENDERS if it not in asked.skip):
        try:
            rows[each] = rows.get(each) or contenders[each].figures(split)
        except ChildProcessError as error:
            print(f"| {each} | failed |", flush=True)
            print(error, file=sys.stderr)
            continue
        cells = [form.format(rows[each][key]) for key, (_, form) in COLUMNS.items()]
        print(f"| {each} | {' | '.join(cells)} |", flush=True)
    print(f"\nTimes better than {REFERENCE}:")
    for each in (OURS, PRUNED):
        ours, theirs = rows[each], rows[REFERENCE]
        ratios = [
            f"{key} {theirs[key] / ours[key]:.1f}" for key in ("p50", "p95", "start", "start_megabytes")
        ]
        print(f"  {each}: bulk {ours['rate'] / theirs['rate']:.1f}, {', '.join(ratios)}.")
    for turn in turns if len(turns) > 1 else ():
        print("In one turn:", {key: f"{turn[OURS][key]:.4g} and {turn[REFERENCE][key]:.4g}" for key in TIMED})
    print("The same answer alone and in a batch:", {each: row["alike"] for each, row in rows.items()})
    if name == "banking77":
        compare_services(contenders[OURS], contenders[REFERENCE], [text for text, _ in split["test"]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder")
    parser.add_argument("--peers-python", required=True, help="the Python of the peers' environment")
    parser.add_argument("--only", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--skip", nargs="+", choices=list(CONTENDERS)[3:], default=[], help="slow peers")
    asked = parser.parse_args()
    if not shutil.which("redis-server"):
        parser.error('redis-server is not on the path. Install it, or run: eval "$(.ci/redis)"')
    # Some contenders obey these and some do not.
    for limit in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.pop(limit, None)
    for name in asked.only:
        with open_rig() as rig:
            compare(name, asked, rig)


if __name__ == "__main__":
    main()
