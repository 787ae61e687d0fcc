"""Routes a Parquet data set on Ray Data: python route_on_ray.py ROUTER INPUT OUTPUT WORKERS"""

import sys

import ray

from triage_router import Router


class Route:
    def __init__(self, folder):
        self.router = Router.load(folder)  # once for each worker

    def __call__(self, batch):
        return self.router.route(batch)


def route(folder, source, target, workers):
    # Left to itself, Ray reads a million short texts as one block, which only one worker gets.
    blocks = ray.data.read_parquet(source).repartition(target_num_rows_per_block=8192)
    blocks.map_batches(
        Route,
        fn_constructor_args=[folder],
        batch_format="pyarrow",
        batch_size=2048,
        compute=ray.data.ActorPoolStrategy(size=int(workers)),
        num_cpus=1,
    ).write_parquet(target)


if __name__ == "__main__":
    route(*sys.argv[1:])
