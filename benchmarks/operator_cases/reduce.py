from collections.abc import Iterator

import numpy as np

from operator_cases import Case, integers, normal


def cases(scale: int) -> Iterator[Case]:
    x, logits = normal(128 * scale, 768), normal(scale, 50257)
    for op in ("ReduceSum", "ReduceMax", "ReduceL2", "ReduceLogSumExp"):
        yield Case(f"reduce {op} rows", op, [x, integers(1)], constants=[1])
    yield Case("reduce ReduceSum columns", "ReduceSum", [x, integers(0)], constants=[1])
    yield Case("reduce ReduceSum short rows", "ReduceSum", [normal(20000 * scale, 4), integers(1)], constants=[1])
    yield Case("reduce ReduceSum float64", "ReduceSum", [x.astype(np.float64), integers(1)], constants=[1])
    yield Case("reduce ReduceMax float64", "ReduceMax", [x.astype(np.float64), integers(1)], constants=[1])
    yield Case("reduce ReduceMax int64", "ReduceMax", [x.astype(np.int64), integers(1)], constants=[1])
    yield Case("reduce ReduceMax all", "ReduceMax", [x])
    yield Case("reduce ReduceMean planes", "ReduceMean", [normal(scale, 1280, 7, 7), integers(2, 3)], constants=[1])
    yield Case("reduce ReduceMean pixels", "ReduceMean", [normal(scale, 56, 56, 24), integers(1, 2)], constants=[1])
    yield Case("reduce ArgMax logits", "ArgMax", [logits], {"axis": 1})
    yield Case("reduce ArgMax short rows", "ArgMax", [normal(5000 * scale, 10)], {"axis": 1})
    yield Case("reduce ArgMax channels", "ArgMax", [normal(scale, 21, 128, 128)], {"axis": 1})
    yield Case("reduce CumSum rows", "CumSum", [x, np.array(1)], constants=[1])
    yield Case("reduce CumSum columns", "CumSum", [x, np.array(0)], constants=[1])
    yield Case("TopK logits", "TopK", [logits, integers(50)], constants=[1], outputs=2)
    yield Case("TopK boxes", "TopK", [normal(1, 24000 * scale), integers(1000)], constants=[1], outputs=2)
    yield Case("TopK experts", "TopK", [normal(512 * scale, 64), integers(2)], constants=[1], outputs=2)
    yield Case("TopK best", "TopK", [x, integers(1)], constants=[1], outputs=2)
    yield Case("TopK columns", "TopK", [x, integers(5)], {"axis": 0}, constants=[1], outputs=2)
    yield Case("TopK sort", "TopK", [normal(8 * scale, 1000), integers(1000)], constants=[1], outputs=2)
