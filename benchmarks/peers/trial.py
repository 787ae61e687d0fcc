"""One step of one contender, in a process of its own: trial.py STEP NAME FOLDER DATA [PORT].

The last line of standard output is its result.
"""

import json
import re
import sys
import time
from pathlib import Path

from contenders import CONTENDERS, columns

SINGLES = 500
TURNS = 3
TURNS_SECONDS = 10


def peak_megabytes():
    """Unlike getrusage, this does not start from the parent's peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def timed(job, *arguments):
    started = time.perf_counter()
    return job(*arguments), time.perf_counter() - started


def fit(name, folder, data):
    split = json.loads(data.read_text())
    return {"fit_seconds": timed(CONTENDERS[name][0], split["train"], split["held"], folder)[1]}


def start(name, folder, _):
    CONTENDERS[name][1](folder)(["my cat likes the window seat, and I have a question"])
    return {"answered_at": time.time(), "start_megabytes": peak_megabytes()}


def measure(name, folder, data):
    split, route = json.loads(data.read_text()), CONTENDERS[name][1](folder)
    texts = columns(split["test"])[0]
    held = route(columns(split["held"])[0])
    turns = [timed(route, texts)]
    while len(turns) < TURNS and sum(seconds for _, seconds in turns) < TURNS_SECONDS:
        turns.append(timed(route, texts))
    decides = turns[0][0][0][2] is not None
    alone = [timed(route, [text]) for text in (texts if decides else texts[:SINGLES])]
    return {
        "held": held,
        "test": turns[0][0],
        "bulk_seconds": [seconds for _, seconds in turns],
        "alone": [answer for (answer,), _ in alone],
        "alone_seconds": [seconds for _, seconds in alone[:SINGLES]],
        "peak_megabytes": peak_megabytes(),
    }


def serve(name, folder, _, port):
    import uvicorn
    from fastapi import FastAPI

    app, route = FastAPI(), CONTENDERS[name][1](folder)

    @app.post("/v1/route")
    def answer(body: dict[str, str]):
        label, score, _ = route([body["text"]])[0]
        return {"label": label, "score": score}

    uvicorn.run(app, port=int(port), log_level="warning")


if __name__ == "__main__":
    step, name, folder, data, *rest = sys.argv[1:]
    steps = {each.__name__: each for each in (fit, start, measure, serve)}
    print("\n" + json.dumps(steps[step](name, Path(folder), Path(data), *rest)))
