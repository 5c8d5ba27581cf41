"""Exported packages against ONNX Runtime, on NumPy and on a GPU."""

import importlib
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.cases.table import all_cases
from tests.comparison import assert_all_match, reference_session

CASES = {case.name: case for case in all_cases()}
EVERYTHING = os.environ.get("GPURT_COMPILE_ALL") == "1"
ON_CPU = [name for name in CASES if EVERYTHING or name.startswith(("networks.", "host_steps."))]
ON_GPU = ["networks.classifier", "host_steps.shape_from_a_kernel", "host_steps.loop_that_grows"]


def check(package, case, path, builder, precision="fp32", turns=1):
    reference = reference_session(path)
    for sizes in case.sizes:
        for seed in range(turns):
            feeds = builder.feeds(sizes, seed)
            outputs = package.run(**feeds)
            named = dict(enumerate(outputs if isinstance(outputs, tuple) else [outputs]))
            assert_all_match(named, reference.run(None, feeds), precision, f"at {sizes}")


@pytest.mark.parametrize("name", ON_CPU)
def test_cpu(name, exported, tmp_path):
    path, builder = CASES[name].save(tmp_path)
    check(exported(path), CASES[name], path, builder)


@pytest.mark.parametrize("name", list(CASES) if EVERYTHING else ON_GPU)
def test_cuda(name, on_gpu, tmp_path):
    case = CASES[name]
    path, builder = case.save(tmp_path)
    check(on_gpu(path, case.precisions[0]), case, path, builder, case.precisions[0], turns=2)


def test_a_size_that_comes_back_replays_a_graph(on_gpu, emulator, tmp_path):
    case = CASES["networks.classifier"]
    path, builder = case.save(tmp_path)
    package, feeds = on_gpu(path), builder.feeds(case.sizes[0])
    first, before = package.run(**feeds), emulator.graph_replays
    np.testing.assert_array_equal(package.run(**feeds), first)
    assert emulator.graph_replays == before + 1


def test_a_kernel_reports_bad_data(on_gpu, saved):
    table = np.arange(24, dtype=np.float32).reshape(3, 8)
    package = on_gpu(saved(lambda g: g.Gather(table, g.input("n", dtype=np.int64))))
    with pytest.raises(package.Error, match="Check the values"):
        package.run([3])
    np.testing.assert_array_equal(package.run([2, 0]), table[[2, 0]])


def test_sizes_that_do_not_fit_are_refused_before_any_launch(on_gpu, saved):
    package = on_gpu(saved(lambda g: g.Add(g.input("n"), g.input("m"))))
    with pytest.raises(package.Error, match="cannot run at this size: Add"):
        package.run(np.ones(2), np.ones(3))


def test_the_package_compiles_its_own_kernels_with_nvrtc(exported, saved):
    package = exported(saved(lambda g: g.Relu(g.input("n"))), "cuda")
    compiler = importlib.import_module(f"{package.__name__}.device.compiler")
    ((source, _),) = package.launches.KERNELS
    assert source.file.is_relative_to(Path(package.__file__).parent)
    assert compiler.compile_kernels([source], (8, 0))[0].image.startswith(b"\x7fELF")


def test_only_the_ops_in_use_are_copied(exported, dense):
    text = "".join(path.read_text() for path in Path(exported(dense).__file__).parent.rglob("*.py"))
    assert "def matmul(" in text
    assert not any(f"def {name}(" in text for name in ("gemm", "conv", "sigmoid", "softmax"))


def test_a_model_with_bfloat16_depends_on_ml_dtypes(exported, saved):
    package = exported(saved(lambda g: g.Cast(g.input("n"), to=onnx.TensorProto.BFLOAT16)))
    assert "ml-dtypes" in (Path(package.__file__).parents[1] / "pyproject.toml").read_text()
    result = package.run([1.0, 1.001, 257.0])
    assert (result.dtype, result.tolist()) == (ml_dtypes.bfloat16, [1, 1, 256])


def test_a_loop_of_no_turns_keeps_its_shape(exported, saved):
    def build(g):
        x = g.input(3)
        body = g.subgraph(lambda turn, proceed: (proceed, g.Neg(x)), (np.int64, ()), (np.bool_, ()))
        return g.Loop(g.input(dtype=np.int64), np.array(True), body=body)

    package = exported(saved(build))
    assert package.run([1, 2, 3], 2).tolist() == [[-1, -2, -3]] * 2
    assert package.run([1, 2, 3], 0).shape == (0, 3)
