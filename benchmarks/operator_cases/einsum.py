from collections.abc import Iterator

from operator_cases import Case, normal


def cases(scale: int) -> Iterator[Case]:
    rows = 128 * scale
    equations: dict[str, list[tuple[int, ...]]] = {
        "bqhd,bkhd->bhqk": [(scale, 128, 12, 64)] * 2,
        "bqc,bchw->bqhw": [(scale, 100, 256), (scale, 256, 32, 32)],
        "bhwc,hkc->bhwk": [(12 * scale, 14, 14, 64), (14, 14, 64)],
        "ij,jk,kl->il": [(rows, 256), (256, 256), (256, 32)],
        "ij,ij->i": [(rows, 768)] * 2,
        "i,j->ij": [(rows,), (768,)],
        "ij->ji": [(rows, 768)],
    }
    for equation, shapes in equations.items():
        yield Case(f"Einsum {equation}", "Einsum", [normal(*shape) for shape in shapes], {"equation": equation})
