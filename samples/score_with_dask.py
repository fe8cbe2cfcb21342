"""Scores the rows of a .npy file on a Dask cluster, a block at a time, so that no process ever holds them all.

A session can be pickled, so Dask sends it to each worker once, like any other value. Needs `dask[distributed]`.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, as_completed

import ortolan


def score(session: ortolan.InferenceSession, data: Path, start: int, stop: int) -> tuple[int, Any]:
    rows = np.load(data, mmap_mode="r")[start:stop]
    return start, session.run(None, {session.get_inputs()[0].name: rows})[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="takes a batch of rows, and its first output has a score for each")
    parser.add_argument("data", type=Path)
    parser.add_argument("scores", type=Path, help="the .npy file to write")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rows", type=int, default=10_000, help="in each block")
    arguments = parser.parse_args()

    # The workers are the parallelism, so each takes one thread.
    session = ortolan.InferenceSession(arguments.model, ortolan.SessionOptions(intra_op_num_threads=1))
    data = arguments.data.resolve()
    count = len(np.load(data, mmap_mode="r"))
    _, sample = score(session, data, 0, 1)
    scores = np.lib.format.open_memmap(arguments.scores, "w+", sample.dtype, (count, *sample.shape[1:]))

    with Client(n_workers=arguments.workers, threads_per_worker=1, dashboard_address=None) as client:
        shared = client.scatter(session, broadcast=True)
        starts = range(0, count, arguments.rows)
        blocks = as_completed([client.submit(score, shared, data, at, at + arguments.rows) for at in starts])
        for block in blocks:
            start, values = block.result()
            scores[start : start + len(values)] = values
    scores.flush()
    print(f"Scored {count} rows in {len(starts)} blocks.")


if __name__ == "__main__":
    main()
