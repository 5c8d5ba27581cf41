"""Times candidate tiles on typical layers, as data for choosing among them: python -m bench.tiles OUT.json"""

import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import gpurt
from bench.agreement import disagreement
from gpurt.build.assemble import make_plan
from gpurt.build.lower import lower
from gpurt.build.settings import Settings
from gpurt.device import Device, open_device
from gpurt.graph.dims import maximum, minimum
from gpurt.kernels_cuda.gemm import tiles
from gpurt.kernels_cuda.gemm.tiles import Tile
from gpurt.kernels_cuda.launch.site import Target
from gpurt.tools.profiling.peaks import Peaks
from gpurt.tools.profiling.roofline import profile
from tests.cases.builder import Builder


@dataclass(frozen=True)
class Layer:
    """A convolution with a bias and a ReLU. One of window 1 runs as a plain GEMM."""

    channels: int
    filters: int
    window: int
    pixels: Sequence[int]  # Multiples of 8, from a batch of 1 to one of 32.

    def save(self, folder: Path) -> Path:
        g = Builder()
        weight = g.weight(self.filters, self.channels, self.window, self.window)
        image = g.Conv(g.input(1, self.channels, "h", 8), weight, g.normal(self.filters), pads=[self.window // 2] * 4)
        path = folder / f"{self.channels}-{self.filters}-{self.window}.onnx"
        path.write_bytes(g.model(g.Relu(image)).SerializeToString())
        return path


@dataclass(frozen=True)
class Candidate:
    tile: Tile
    most_splits: int = 1


LAYERS = [
    *(Layer(*sizes, 1, (32, 128, 1024, 4096)) for sizes in [(768, 768), (768, 2304), (768, 3072), (3072, 768)]),
    *(Layer(64 << i, 64 << i, 3, [3200 * n >> 2 * i & ~7 for n in (1, 8, 32)]) for i in range(4)),
    *(Layer(*sizes, 1, (784, 6272, 25088)) for sizes in [(128, 512), (512, 128), (192, 32), (96, 192)]),
]
CANDIDATES = [
    *(Candidate(Tile(64, 64, 2, 2, stages), splits) for stages in (4, 6) for splits in (1, 8)),
    *(Candidate(tile, 8) for tile in (Tile(64, 32, 4, 1, 4), Tile(32, 64, 2, 2, 4), Tile(16, 64, 1, 2, 6))),
    Candidate(Tile(128, 64, 4, 1, 3)),
    Candidate(Tile(128, 128, 2, 2, 3, 2)),
    Candidate(Tile(128, 128, 2, 4, 3, 2)),
]
HOPPER_CANDIDATES = [
    *(Candidate(Tile(64, 64, 4, 1, 4, 2, warpgroups=True), splits) for splits in (1, 8)),
    Candidate(Tile(64, 128, 4, 1, 4, 2, warpgroups=True)),
    Candidate(Tile(128, 64, 8, 1, 4, 2, warpgroups=True)),
    Candidate(Tile(128, 96, 8, 1, 3, 2, warpgroups=True)),
    Candidate(Tile(128, 128, 8, 1, 3, 2, warpgroups=True)),
    Candidate(Tile(256, 128, 16, 1, 4, 1, warpgroups=True)),
]


@contextmanager
def _forced(candidate: Candidate | None) -> Iterator[None]:
    """None leaves the choice to gpurt."""

    def choose(problem: tiles.GemmProblem, target: Target, k_blocks: int) -> list[tuple[Tile, Any, Any]]:
        assert candidate is not None
        spare = target.multiprocessors // maximum(candidate.tile.count(problem), 1)
        return [(candidate.tile, 1, maximum(minimum(spare, min(k_blocks, candidate.most_splits)), 1))]

    with mock.patch.object(tiles, "choose_tiles", choose) if candidate else nullcontext():
        yield


def _compile_together(gpu: Device, paths: Sequence[Path], candidates: Sequence[Candidate | None]) -> None:
    """One load has too few kernels to keep the cores busy."""
    sources = []
    for path in paths:
        lowered = lower(path, Settings(gpu, "fp16"))
        for candidate in candidates:
            with _forced(candidate):
                plan = make_plan(lowered)
            sources += [launch.kernel for segment in plan.segments for launch in segment.launches]
    with gpu.activate():
        gpu.load_kernels(sources)


def sweep(layers: Sequence[Layer], candidates: Sequence[Candidate], folder: Path) -> Iterator[dict[str, Any]]:
    """A row for each layer, size and candidate. A wrong result gets no time."""
    gpu, paths = open_device(0), [layer.save(folder) for layer in layers]
    _compile_together(gpu, paths, [None, *candidates])
    peaks: Peaks | None = None
    for layer, path in zip(layers, paths, strict=True):
        on_cpu, random = gpurt.load(path, "cpu"), np.random.default_rng(0)
        images = [random.standard_normal((1, layer.channels, count // 8, 8), np.float32) for count in layer.pixels]
        expected = [on_cpu(image) for image in images]
        for candidate in (None, *candidates):
            with _forced(candidate):
                model = gpurt.load(path, "cuda:0", "fp16")
            for count, image, wanted in zip(layer.pixels, images, expected, strict=True):
                row = asdict(layer) | {"pixels": count, "device": gpu.name}
                row["candidate"] = candidate and asdict(candidate)
                by_pixel = (np.moveaxis(each, 1, -1).reshape(count, -1) for each in (model(image), wanted))
                if fault := disagreement(*by_pixel, "fp16"):
                    yield row | {"wrong": fault}
                    continue
                found = profile(model, {model.inputs[0].name: image}, 0.02, peaks)
                peaks = found.peaks
                (line,) = (each for each in found.lines if "Conv" in each.step.label)
                yield row | {"us": round(line.milliseconds * 1e3, 2)}


def main(output: Path) -> int:
    candidates = CANDIDATES + HOPPER_CANDIDATES * (open_device(0).capability == (9, 0))
    output.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        try:
            for row in sweep(LAYERS, candidates, Path(folder)):
                rows.append(row)
        finally:  # A kernel that faults ends the sweep.
            output.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    wrong = sum("wrong" in row for row in rows)
    print(f"{len(rows)} rows are in {output}. {wrong} gave a wrong result.")
    return int(wrong > 0)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
