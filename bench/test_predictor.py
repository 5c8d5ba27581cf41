"""What `gpurt.inference` costs on the CPU: time over a bare ONNX Runtime session, and the memory of a clone."""

import gc
import statistics
import time
from pathlib import Path

import numpy as np
import pytest

from bench.export import exported
from bench.networks import NETWORKS
from gpurt import inference

NETWORK, THREADS, OVERHEAD_LIMIT = "mobilenet_v2", 2, 1.05
CLONES = 8


@pytest.fixture
def image(device):
    if device != "cpu":
        pytest.skip("it measures the CPU; pass --device cpu")
    (array,) = NETWORKS[NETWORK].inputs(1, NETWORKS[NETWORK].size, 0).values()
    return array


def predictor_for(backend):
    config = inference.Config(exported(NETWORK))
    config.set_cpu_math_library_num_threads(THREADS)
    if backend == "onnxruntime":
        config.enable_onnxruntime()
        config.enable_ort_optimization()
    return inference.create_predictor(config)


def through_handles(predictor, image):
    predictor.get_input_handle("image").copy_from_cpu(image)
    predictor.run()
    return predictor.get_output_handle("output").copy_to_cpu()


def test_onnxruntime_backend_against_a_bare_session(image, record, pytestconfig):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(exported(NETWORK), options, providers=["CPUExecutionProvider"])
    predictor = predictor_for("onnxruntime")
    calls = {
        "gpurt": lambda: through_handles(predictor, image),
        "bare_session": lambda: session.run(None, {"image": image})[0],
    }
    np.testing.assert_allclose(*(call() for call in calls.values()), rtol=1e-4, atol=1e-5)

    # A few percent is less than a machine drifts by, so the two take turns. Each turn starts untimed, while the other
    # session's threads stop spinning.
    times = {name: [] for name in calls}
    for _ in range(20):
        for name, call in calls.items():
            time.sleep(0.1)
            call()
            end = time.perf_counter() + pytestconfig.getoption("--seconds") / 10
            while (start := time.perf_counter()) < end:
                call()
                times[name].append((time.perf_counter() - start) * 1e3)
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, median in medians.items():
        record("predictor_onnxruntime:1", name, median)
    assert medians["gpurt"] <= OVERHEAD_LIMIT * medians["bare_session"]


@pytest.mark.parametrize("backend", ["native", "onnxruntime"])
def test_clones_add_no_copy_of_the_weights(backend, image):
    def resident_bytes():
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    parent = predictor_for(backend)
    for _ in range(3):
        expected = through_handles(parent, image)
    before = resident_bytes()
    clones = [parent.clone() for _ in range(CLONES)]
    for clone in clones:
        np.testing.assert_array_equal(through_handles(clone, image), expected)
    each, weights = (resident_bytes() - before) / CLONES, exported(NETWORK).stat().st_size
    print(f"{backend}: a clone adds {each:,.0f} bytes, and the model's file has {weights:,}")
    assert each < weights / 8
