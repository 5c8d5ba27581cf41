"""The project's targets for speed, and whether a GPU's rows meet them."""

import statistics
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from bench.results import Row

HEADLINE = ("resnet50", "mobilenet_v2", "bert_base")
UNTUNED = ("efficientnet_b0", "convnext_tiny", "vit_b_16", "unet")
BATCHES = (1, 32)
# BERT-base's joint projection of queries, keys and values, its attention's output, and its two feed-forward layers.
GEMM_SHAPES = ((768, 2304), (768, 768), (768, 3072), (3072, 768))
GEMM_ROWS = (128, 4096)
SWEPT = ("ocr_rec", "bert_base", "ocr_det")
STARTED = ("ocr_rec", "resnet50", "bert_base")
LEVEL_MB = 32  # Graphs take some, up to the number that a context keeps.

Figures = Mapping[str, float | None]  # By workload. None was not measured.


@dataclass(frozen=True)
class Outcome:
    target: str
    status: str  # "met", "missed" or "not measured".
    figures: str


def gemm_workload(k: int, n: int, rows: int) -> str:
    return f"gemm_{k}x{n}:{rows}"


def judge(rows: Iterable[Row]) -> Iterator[Outcome]:
    """The rows are of one GPU."""
    by_name = {(row["workload"], row["precision"]): row for row in rows}

    def own(workload: str, key: str = "gpurt_ms", unit: float = 1) -> float | None:
        return _ratio(by_name.get((workload, "fp16"), {}).get(key), unit)

    def speedups(workloads: Iterable[str], peer: str, precision: str = "fp16") -> Figures:
        found = {name: by_name.get((name, precision)) for name in workloads}
        return {name: row and _ratio(row["peers"].get(peer), row["gpurt_ms"]) for name, row in found.items()}

    headline, untuned = ([f"{name}:{n}" for name, n in product(names, BATCHES)] for names in (HEADLINE, UNTUNED))
    gemms = [gemm_workload(*shape, count) for count in GEMM_ROWS for shape in GEMM_SHAPES]
    yield _faster("fp16 against torch.compile in a graph", speedups(headline, "torch_compile"), 1.3)
    yield _faster("fp32 against PyTorch in a graph", speedups(headline, "torch_graph", "fp32"), 1)
    yield _faster("Untuned networks against PyTorch in a graph", speedups(untuned, "torch_graph"), 1)
    yield _faster("GEMM against cuBLASLt", speedups(gemms, "cublaslt"), 0.9)
    yield _at_most("Seconds for the self-check", {"self_check": own("self_check", unit=1e3)}, 10)
    yield _at_most("New sizes over seen ones", {x: _ratio(own(f"{x}:new"), own(f"{x}:seen")) for x in SWEPT}, 1.2)
    yield _at_most("Milliseconds for a new size, at p99", {"ocr_rec": own("ocr_rec:new", "p99_ms")}, 3)
    for cache, limit in (("cold", 10), ("warm", 2)):
        yield _at_most(
            f"Seconds to a first result, {cache}", {x: own(f"{x}:{cache}", unit=1e3) for x in STARTED}, limit
        )
    yield _at_most("Megabytes gained over 1,000 sizes", {"ocr_rec": own("ocr_rec:level", "growth_mb")}, LEVEL_MB)


def _ratio(above: float | None, below: float | None) -> float | None:
    return None if above is None or not below else above / below


def _faster(title: str, speedups: Figures, mean: float, least: float = 0.9) -> Outcome:
    target = f"{title}: a mean speed-up of {mean}, and none below {least}"
    if not (known := [each for each in speedups.values() if each is not None]):
        return _outcome(target, speedups, is_missed=False)
    found = statistics.geometric_mean(known)
    is_missed = min(known) < least or (found < mean and len(known) == len(speedups))
    return _outcome(target, {"geometric mean": found, **speedups}, is_missed=is_missed)


def _at_most(title: str, figures: Figures, limit: float) -> Outcome:
    is_missed = any(each is not None and each > limit for each in figures.values())
    return _outcome(f"{title}: at most {limit}", figures, is_missed=is_missed)


def _outcome(target: str, figures: Figures, *, is_missed: bool) -> Outcome:
    status = "missed" if is_missed else "not measured" if None in figures.values() else "met"
    return Outcome(target, status, ", ".join(f"{name} {x:.2f}" for name, x in figures.items() if x is not None))
