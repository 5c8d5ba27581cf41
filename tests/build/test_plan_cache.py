"""A second load takes the finished plan from disk, and never takes a stale one."""

import dataclasses
import gc
import os
import pickle
import shutil
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import gpurt
from gpurt import inference
from gpurt.build import assemble, digests, self_check
from gpurt.build import cache as plan_cache
from gpurt.build import custom_ops as custom
from gpurt.build import lower as lowering
from gpurt.build.self_check import trials
from gpurt.build.settings import Settings
from gpurt.build.stages import ModelFiles
from gpurt.device.cache import DiskCache
from gpurt.kernels_cuda.launch.device_profile import DeviceProfile
from gpurt.kernels_cuda.launch.site import Target
from gpurt.support.fast_paths import FastPath
from tests.backends import networks_cases as networks
from tests.comparison import assert_matches, reference_session
from tests.planning import H100


@pytest.fixture(autouse=True)
def rewrites(monkeypatch, tmp_path):
    """Counts the loads that optimised a graph. Compiled kernels stay in the shared cache."""
    calls, optimize = [], lowering._rewrite
    monkeypatch.setattr(lowering, "_rewrite", lambda *a, **k: calls.append(1) or optimize(*a, **k))
    monkeypatch.setattr(plan_cache, "LEAST_BYTES", 0)
    monkeypatch.setattr(custom, "_DEFINITIONS", {})
    own_folder = SimpleNamespace(for_user=lambda _, bound: DiskCache(tmp_path / "cache", bound))
    monkeypatch.setattr(plan_cache, "DiskCache", own_folder)
    monkeypatch.delenv("GPURT_GRAPH_CACHE", raising=False)
    return calls


def plan_in(tmp_path):
    return max((tmp_path / "cache").iterdir(), key=lambda path: path.stat().st_size)


def check(path, layers, cuda, precision="fp32"):
    (x,) = layers.inputs(n=2, w=3)
    loaded = gpurt.load(path, cuda, precision)
    assert_matches(loaded(x), reference_session(path).run(None, {"x0": x})[0], precision)
    return loaded


def change_a_weight(path):
    """The size and the time of change stay as they were."""
    before, content = path.stat(), path.read_bytes()
    weights = onnx.numpy_helper.to_array(onnx.load(path.with_suffix(".onnx")).graph.initializer[0]).tobytes()
    path.write_bytes(content.replace(weights, np.float32(5).tobytes() + weights[4:]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_only_a_change_rewrites_again(layers, cuda, rewrites):
    first, second = (check(layers.path, layers, cuda) for _ in range(2))
    assert len(rewrites) == 1
    assert (second.explain(), second.inputs, second.outputs) == (first.explain(), first.inputs, first.outputs)
    check(layers.path, layers, cuda, "fp16")
    change_a_weight(layers.path)
    check(layers.path, layers, cuda)
    assert len(rewrites) == 3
    assert pickle.loads(pickle.dumps(second)).explain() == first.explain()


def test_a_change_in_external_data(layers, cuda, rewrites, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load(layers.path), path, save_as_external_data=True, location="m.data", size_threshold=0)
    check(path, layers, cuda), check(path, layers, cuda)
    change_a_weight(tmp_path / "m.data")
    check(path, layers, cuda)
    assert len(rewrites) == 2
    (tmp_path / "m.data").unlink()
    with pytest.raises(gpurt.Error, match="found no such file"):
        gpurt.load(path, cuda)


def test_a_predictor_with_other_parameters(exports, cuda, rewrites, tmp_path):
    folder = shutil.copytree(exports["pir"] / "layer", tmp_path / "layer")
    content = (folder / "layer.pdiparams").read_bytes()
    (folder / "other.bin").write_bytes(content[:-400] + np.full(100, 7, np.float32).tobytes())

    def result(parameters, device):
        config = inference.Config(str(folder / "layer.json"), str(folder / parameters))
        if device == "gpu":
            config.enable_use_gpu(0, 0)
        return inference.create_predictor(config).run([np.ones((2, 4), np.float32)])[0]

    expected = {name: result(name, "cpu") for name in ("layer.pdiparams", "other.bin")}
    assert not np.allclose(*expected.values())
    rewrites.clear()
    for name in [*expected] * 2:
        assert_matches(result(name, "gpu"), expected[name])
    assert len(rewrites) == 2


def test_two_names_of_one_blob_may_part(layers, cuda, tmp_path):
    model, path = onnx.load(layers.path), tmp_path / "m.onnx"
    weights = np.random.default_rng(0).standard_normal((2, 128), np.float32)
    weights[0].tofile(tmp_path / "old"), weights[1].tofile(tmp_path / "new")
    for tensor, name in zip(model.graph.initializer, "ab", strict=True):
        onnx.external_data_helper.set_external_data(tensor, name)
        tensor.ClearField("raw_data")
        (tmp_path / name).symlink_to("old")
    path.write_bytes(model.SerializeToString())
    (x,) = layers.inputs(n=2, w=3)
    for second, blob in enumerate(("old", "new")):
        (tmp_path / "b").unlink(), (tmp_path / "b").symlink_to(blob)
        scores = np.exp(np.tanh(x @ weights[0].reshape(8, 16)) @ weights[second].reshape(16, 8))
        assert_matches(gpurt.load(path, cuda)(x), scores / scores.sum(-1, keepdims=True))


def test_named_parameters_beside_another_copy_of_the_program(exports, tmp_path):
    new, backup = (shutil.copytree(exports["pir"] / "layer", tmp_path / name) for name in ("new", "backup"))
    x, parameters = [np.ones((2, 4), np.float32)], new / "layer.pdiparams"

    def result(folder):
        return inference.create_predictor(inference.Config(folder / "layer.json", parameters)).run(x)[0]

    before = result(new)
    parameters.write_bytes(parameters.read_bytes()[:-400] + np.full(100, 7, np.float32).tobytes())
    after = result(backup)
    assert not np.allclose(after, before)
    np.testing.assert_array_equal(after, result(new))


def test_a_file_written_during_the_load_is_not_kept(layers, cuda, monkeypatch, tmp_path):
    optimize = lowering._rewrite
    monkeypatch.setattr(lowering, "_rewrite", lambda *a, **k: (layers.path.touch(), optimize(*a, **k))[1])
    gpurt.load(layers.path, cuda)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-30], lambda data: data[:-700] + b"x" * 9 + data[-691:]]
)
def test_a_damaged_entry_is_made_again(layers, cuda, rewrites, tmp_path, damage):
    check(layers.path, layers, cuda)
    entry = plan_in(tmp_path)
    entry.write_bytes(damage(entry.read_bytes()))
    check(layers.path, layers, cuda), check(layers.path, layers, cuda)
    assert len(rewrites) == 2


def test_a_folder_that_cannot_be_made_and_the_switch(layers, cuda, rewrites, tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    check(layers.path, layers, cuda)
    (tmp_path / "cache").unlink()
    monkeypatch.setenv("GPURT_GRAPH_CACHE", "0")
    check(layers.path, layers, cuda)
    assert not (tmp_path / "cache").exists()


def test_a_warm_load_plans_nothing_and_serves_every_tool(subject, device, monkeypatch, tmp_path):
    network = subject(networks.text_encoder)
    cold = network.load(device)
    with monkeypatch.context() as patch:
        for module, name in ((lowering, "run_passes"), (assemble, "make_plan"), (assemble, "make_binders")):
            patch.setattr(module, name, None)
        warm = network.load(device)
    shutil.rmtree(tmp_path / "cache")
    gpurt.jit.save(warm, tmp_path / "saved")
    others = [pickle.loads(pickle.dumps(warm)), gpurt.jit.load(tmp_path / "saved", device)]
    for model, sizes in zip([warm, warm, *others], [{"n": 1, "s": 5}, {"n": 3, "s": 2}] * 2, strict=True):
        inputs = network.inputs(**sizes)
        assert_matches(model(*inputs), network.expected(*inputs))
    assert warm.explain() == cold.explain()


def test_host_steps_from_the_cache(subject, device, rewrites):
    found = subject(lambda g: g.Neg(g.NonZero(g.Relu(g.input("n", 3)))))
    for size in (4, 9):
        inputs = found.inputs(n=size)
        assert_matches(found.load(device)(*inputs), found.expected(*inputs))
    assert len(rewrites) == 1


def test_every_field_of_the_target_and_the_settings_is_in_the_key(layers):
    @dataclasses.dataclass(frozen=True)
    class Tuned(Target):
        tiles: dict = dataclasses.field(default_factory=dict)

    def key(target=H100, **options):
        settings = Settings(target, **options)
        return plan_cache.PlanCache(ModelFiles(layers.path))._plan_key([], settings)

    keys = [key(), key(None), key(precision="tf32"), key(fuses=False), key(fp32_ops=frozenset(["Tanh"]))]
    keys += [key(profiles=({"x0": gpurt.Profile((1, 1, 8), (1, size, 8), (1, 9, 8))},)) for size in (2, 3)]
    keys += [key(dataclasses.replace(H100, **x)) for x in ({"multiprocessors": 114}, {"fast_paths": frozenset()})]
    keys += [key(Tuned(**vars(H100), tiles={"gemm": size})) for size in (64, 128)]
    assert len(set(keys)) == len(keys)
    assert key() == keys[0]


def test_another_compiler_source_or_fast_path_plans_again(layers, cuda, rewrites, monkeypatch):
    layers.load(cuda)
    monkeypatch.setenv("GPURT_EXPERIMENTS", "none")
    assert not layers.load(cuda)._plan.fast_paths
    monkeypatch.setattr(plan_cache, "code_digest", lambda: "edited")
    layers.load(cuda)
    monkeypatch.setattr(plan_cache, "compiler", SimpleNamespace(version=lambda: (99, 0)))
    layers.load(cuda), layers.load(cuda)
    assert len(rewrites) == 4


def test_source_that_changed_since_the_import_has_no_digest(monkeypatch):
    monkeypatch.setattr(digests, "_IMPORTED_NS", 0)
    assert digests.code_digest.__wrapped__() is None


def test_a_digest_sees_every_block_and_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_BLOCK", 4)
    content = bytes(range(203))
    found = set()
    for each in (content, content, content[4:8] + content[:4] + content[8:], content[:-1] + b"x", content[:-1]):
        (tmp_path / "file").write_bytes(each)
        found.add(digests.file_digest(tmp_path / "file"))
    assert len(found) == 4


def test_only_a_model_with_a_custom_op_is_left_out(layers, rewrites, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "mine": 1]>
        g (float[n] x) => (float[n] y) <float[1] w = {1}> { z = mine.planned_shift(w) y = Add(x, z) }""")
    onnx.save(model, tmp_path / "custom.onnx")
    for shift in (1, 2):
        gpurt.custom_op("planned_shift")(lambda x, *, by=shift: x + by)
        assert gpurt.load(tmp_path / "custom.onnx", "cpu")(np.zeros(1, np.float32)) == 1 + shift
        layers.load("cpu")
    assert len(rewrites) == 3


def test_an_entry_that_others_may_write_is_not_trusted(layers, rewrites, tmp_path):
    layers.load("cpu")
    plan_in(tmp_path).chmod(0o666)
    layers.load("cpu"), layers.load("cpu")
    assert len(rewrites) == 2


def test_the_cache_is_bounded(layers, tmp_path, monkeypatch):
    layers.load("cpu")
    monkeypatch.setattr(plan_cache, "MOST_BYTES", bound := plan_in(tmp_path).stat().st_size * 5 // 2)
    for precision in ("fp16", "bf16", "tf32"):
        layers.load("cpu", precision=precision)
    assert bound / 2 < sum(path.stat().st_size for path in (tmp_path / "cache").iterdir()) <= bound


@pytest.mark.parametrize("is_tuned", [False, True])
def test_build_makes_the_first_load_warm(is_tuned, layers, cuda, emulator, command, rewrites, monkeypatch, tmp_path):
    gpu = gpurt.device.open_device(0)
    if is_tuned:
        DeviceProfile(gpu.name, ("branches",)).save(tmp_path / "profile.json")
        monkeypatch.setenv("GPURT_DEVICE_PROFILE", str(tmp_path / "profile.json"))
    first = len(emulator.sources)
    gc.collect()  # What earlier tests left needs the driver, to be freed.
    with monkeypatch.context() as patch:
        patch.setattr(gpurt.device.driver, "start", None)
        patch.setattr(gpurt.device.driver, "api", None)
        built = command("build", layers.path, "--target", "sm_90", "--precision", "fp16")
    assert (built.status, built.out.splitlines()[-1]) == (0, "Plan: cached")
    compiled = set(emulator.sources[first:])
    model = check(layers.path, layers, cuda, "fp16")
    assert len(rewrites) == 1
    assert set(model._executor.loaded.kernels) == compiled
    assert (FastPath.BRANCHES in model._plan.fast_paths) != is_tuned


def test_build_compiles_the_self_checks_kernels_too(layers, command, monkeypatch):
    compiled = []
    monkeypatch.setenv("GPURT_SELF_CHECK", "1")
    monkeypatch.setattr(gpurt.device.compiler, "compile_kernels", lambda sources, _: compiled.extend(sources))
    assert command("build", layers.path, "--target", "sm_75", "--multiprocessors", "14").status == 0
    assert {source.file.parent.name for source in compiled} >= {trial.family for trial in trials.TRIALS}


def test_build_for_the_cpu_and_its_refusals(layers, command, rewrites, monkeypatch, tmp_path):
    assert command("build", layers.path, "--target", "cpu").status == 0
    check(layers.path, layers, "cpu")
    assert len(rewrites) == 1
    monkeypatch.setenv("GPURT_GRAPH_CACHE", "0")
    assert "not cached, because GPURT_GRAPH_CACHE is 0" in command("build", layers.path, "--target", "cpu").out
    assert "Use one of sm_75" in command("build", layers.path, "--target", "sm_12").err
    monkeypatch.setenv("GPURT_CACHE_DIR", str(layers.path))
    refused = command("build", layers.path, "--target", "cpu")
    assert (refused.status, "Cannot write to the cache" in refused.err) == (1, True)


@pytest.mark.parametrize("failed", [{}, {"branches": "it is wrong"}])
def test_a_warm_load_during_the_self_check_follows_its_verdict(failed, layers, cuda, rewrites, monkeypatch):
    layers.load(cuda)
    monkeypatch.setattr(self_check, "begin", lambda gpu: Future())
    monkeypatch.setattr(self_check, "verdict_on", lambda gpu: self_check.Verdict(failed))
    for _ in range(2):
        assert (FastPath.BRANCHES in check(layers.path, layers, cuda)._plan.fast_paths) == (not failed)
    assert len(rewrites) == 1
