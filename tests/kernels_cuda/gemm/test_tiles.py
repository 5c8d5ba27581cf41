"""Tiles other than the chosen ones, through the benchmark's sweep."""

from bench import tiles
from gpurt.kernels_cuda.gemm.tiles import Tile
from gpurt.tools.profiling import peaks


def test_a_sweep_runs_the_tiles_that_it_names(emulator, tmp_path, monkeypatch):
    monkeypatch.setattr(peaks, "COPY_BYTES", 1 << 20)
    candidate, before = tiles.Candidate(Tile(64, 96, 4, 1, 4, warpgroups=True), most_splits=3), len(emulator.sources)
    rows = list(tiles.sweep([tiles.Layer(264, 72, 1, (72,))], [candidate], tmp_path))
    assert [(row.get("wrong"), row["us"] > 0) for row in rows] == [(None, True)] * 2
    wanted = ("warpgroups = true", "split_k = true", "block_n = 96")
    assert any(all(fact in each.definitions for fact in wanted) for each in emulator.sources[before:])
