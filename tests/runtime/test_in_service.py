"""What a long-lived program meets: many sizes, forks, odd paths, empty results and padded batches."""

import gc
import shutil
import subprocess
import sys
import weakref

import numpy as np
import pytest

import gpurt
from gpurt import inference
from gpurt.device.cache import DiskCache
from tests.cases.builder import Builder
from tests.comparison import assert_all_match, assert_matches, reference_session
from tests.kernels_cuda.attention.attention_cases import mask_as_bias, self_attention


def test_memory_stays_level_after_the_largest_size_and_goes_back(subject, cuda, emulator):
    model = subject(lambda g: g.Softmax(g.Neg(g.input("n", "w"))))
    config = inference.Config(str(model.path), "")
    config.enable_use_gpu(0, 0)
    predictor, random = inference.create_predictor(config), np.random.default_rng(0)
    idle = emulator.settled_bytes()
    predictor.run(model.inputs(n=12, w=200))
    level = emulator.settled_bytes()
    assert level > idle
    for _ in range(1000):
        predictor.run([np.ones((random.integers(1, 4), random.integers(1, 200)), np.float32)])
    assert emulator.settled_bytes() <= level
    predictor.try_shrink_memory()
    assert emulator.settled_bytes() <= idle
    inputs = model.inputs(n=2, w=7)
    assert_matches(predictor.run(inputs)[0], model.expected(*inputs))


FORK_AFTER_A_RUN = """
import os, sys, warnings, numpy, gpurt, tests.emulator
warnings.simplefilter("ignore", DeprecationWarning)
path, device, emulated = sys.argv[1:]
if emulated == "True": tests.emulator.install()
model, x = gpurt.load(path, device=device), numpy.ones((1, 2, 8), "float32")
before = model(x)
if os.fork() == 0:
    try:
        print("child", (model(x) == before).all(), flush=True)
    except gpurt.Error as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
print("parent", (model(x) == before).all())
"""


def test_a_fork_after_a_run_works_on_the_cpu_and_says_to_spawn_on_a_gpu(layers, device, emulated, pytestconfig):
    command = [sys.executable, "-c", FORK_AFTER_A_RUN, layers.path, device, str(emulated)]
    child, parent = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True, timeout=300).splitlines()
    assert child == "child True" if device == "cpu" else "spawn" in child
    assert parent == "parent True"


def test_model_and_cache_under_spaces_and_chinese_letters(layers, device, tmp_path, monkeypatch):
    (folder := tmp_path / "我的 模型").mkdir()
    monkeypatch.setenv("GPURT_CACHE_DIR", str(folder / "缓存 folder"))
    model, inputs = gpurt.load(shutil.copy(layers.path, folder / "识别 v2.onnx"), device), layers.inputs(n=1, w=5)
    assert_matches(model(*inputs), layers.expected(*inputs))
    DiskCache.for_user("kernels").write("key", b"code")  # The emulator's builds do not pass through it.
    assert DiskCache.for_user("kernels").read("key") == b"code"
    assert any(path.is_file() for path in (folder / "缓存 folder").rglob("*"))


def test_suppression_with_no_boxes_between_calls_that_have_some(subject, device):
    def build(g):
        boxes, scores = g.input(1, "k", 4), g.input(1, 2, "k")
        kept = g.NonMaxSuppression(boxes, g.Sigmoid(scores), [5], [0.5], [0.5])
        picked = g.Gather(g.Squeeze(boxes, [0]), g.Gather(kept, 2, axis=1))
        return kept, picked, g.MatMul(picked, g.weight(4, 3))

    model = subject(build)
    loaded, reference = model.load(device), reference_session(model.path)
    counts = []
    for boxes, shift in ((0, 0), (6, 0), (6, -50), (0, 0), (3, 50)):
        x0, x1 = model.inputs(k=boxes)
        feeds = {"x0": x0, "x1": x1 + shift}
        assert_all_match(loaded.run(feeds), expected := reference.run(None, feeds))
        counts.append(len(expected[0]))
    assert [count > 0 for count in counts] == [False, True, False, False, True]


@pytest.mark.parametrize("is_fused", [True, False])
def test_real_tokens_in_fp16_match_the_unpadded_run(subject, cuda, is_fused):
    def build(g):
        x, bias = g.input("n", "s", 64), mask_as_bias(g, g.input("n", "s", dtype=np.int64))
        if is_fused:
            return self_attention(g, x, bias, 2, 32)
        queries = g.MatMul(x, g.weight(64, 64) / 8)
        weights = g.Softmax(g.Add(g.MatMul(queries, g.Transpose(x, perm=[0, 2, 1])), g.Squeeze(bias, [1])))
        return g.MatMul(weights, x), weights  # Scores that are an output cannot be fused away.

    model = subject(build)
    tokens, junk = Builder().normal(2, 5, 64)
    padded = np.stack([np.concatenate(parts) for parts in ((tokens, junk), (junk, tokens), (junk, junk))])
    mask = np.array([[1] * 5 + [0] * 5, [0] * 5 + [1] * 5, [0] * 10])
    loaded = model.load(cuda, precision="fp16")
    assert ("Attention" in loaded.explain()) == is_fused
    results = list(loaded.run({"x0": padded, "x1": mask}).values())
    assert all(np.isfinite(result).all() for result in results)
    (alone,) = model.expected(tokens[None], np.ones((1, 5), np.int64))
    assert_matches(results[0][0, :5], alone, "fp16")
    assert_matches(results[0][1, 5:], alone, "fp16")


def test_a_call_holds_on_to_no_array(layers, device):
    model, (x,) = layers.load(device), layers.inputs(n=2, w=3)
    gc.disable()
    try:
        references = [weakref.ref(x), weakref.ref(model(x))]
        del x
        assert [each() for each in references] == [None, None]
    finally:
        gc.enable()
