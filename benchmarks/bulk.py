"""examples/route_on_ray.py on a local cluster, with one worker and then two, each held to one core."""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil
import pyarrow
import ray
from pyarrow import parquet
from service_rig import arguments, read_texts

from triage_router import Router

EXAMPLES = Path(__file__).parent.parent / "examples"
ROWS_A_FILE = 20_000


def routed_on_ray(folder: Path, source: Path, target: Path, workers: int) -> tuple[float, list[int]]:
    """The seconds that it took, and the largest worker's megabytes at each second."""
    sys.path.append(str(EXAMPLES))
    import route_on_ray

    ray.cloudpickle.register_pickle_by_value(route_on_ray)
    ended, memory, cores = threading.Event(), [], sorted(os.sched_getaffinity(0))

    def watch() -> None:
        while not ended.wait(1):
            own = [it for it in psutil.Process().children(recursive=True) if "MapWorker" in _title(it)]
            for core, worker in zip(cores, own, strict=False):
                for thread in worker.threads():
                    os.sched_setaffinity(thread.id, {core})
            memory.extend(
                [max(it.memory_info().rss - it.memory_info().shared for it in own) >> 20] if own else []
            )

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    try:
        route_on_ray.route(str(folder.resolve()), str(source), str(target), workers)
    finally:
        ended.set()
    return time.perf_counter() - started, memory


def _title(process: psutil.Process) -> str:
    return " ".join(process.as_dict(["cmdline"])["cmdline"] or ())


def local_cluster() -> None:
    """Reading and writing each need a slot beside the workers', though they hardly use a core."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(
        "local", num_cpus=3, include_dashboard=False, logging_level="ERROR", _node_ip_address="127.0.0.1"
    )
    ray.data.DataContext.get_current().enable_progress_bars = False


def write_rows(texts: Sequence[str], rows: int, folder: Path) -> None:
    folder.mkdir()
    for start in range(0, rows, ROWS_A_FILE):
        ids = range(start, min(start + ROWS_A_FILE, rows))
        table = pyarrow.table({"id": ids, "text": [texts[at % len(texts)] for at in ids]})
        parquet.write_table(table, folder / f"{start}.parquet")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument(
        "--easy", action="store_true", help="Use mostly messages that need no encoder, for speed."
    )
    asked = parser.parse_args()
    texts, seconds, results = read_texts(asked.data), [], []
    if asked.easy:
        decisions = Router.load(asked.router).route(texts)
        texts = [text for at, text in enumerate(texts) if at % 40 == 0 or decisions[at].trace[0].early]
    local_cluster()
    with tempfile.TemporaryDirectory() as scratch:
        write_rows(texts, asked.rows, source := Path(scratch, "in"))
        for workers in (1, 2):
            took, memory = routed_on_ray(asked.router, source, target := Path(scratch, str(workers)), workers)
            seconds.append(took)
            results.append(
                parquet.read_table(target, columns=["id", "outcome", "label", "reason"]).sort_by("id")
            )
            quarters = [int(part.max()) for part in np.array_split(np.array(memory), 4)]
            print(
                f"{workers}: {asked.rows / took:,.0f} rows a second; a worker's MB by quarter {quarters}",
                flush=True,
            )
    print(f"{seconds[0] / seconds[1]:.2f} times as fast. The same decisions: {results[0].equals(results[1])}")


if __name__ == "__main__":
    main()
