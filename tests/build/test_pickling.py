import copy
import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import gpurt
from gpurt import inference


def test_a_pickled_model_needs_no_file(layers, device):
    model = layers.load(device)
    inputs = layers.inputs(n=2, w=5)
    expected, content = layers.expected(*inputs), pickle.dumps(model)
    layers.path.unlink()
    twin = pickle.loads(content)
    np.testing.assert_allclose(twin(*inputs), expected, atol=1e-5)
    assert (twin.inputs, twin.outputs, twin.device) == (model.inputs, model.outputs, model.device)


def test_a_copy_keeps_each_layers_precision(layers, cuda):
    model = layers.load(cuda, precision="fp16")
    twin, inputs = copy.deepcopy(model), layers.inputs(n=2, w=5)
    assert twin.explain() == model.explain()
    np.testing.assert_array_equal(twin(*inputs), model(*inputs))
    assert not np.array_equal(twin(*inputs), layers.load(cuda)(*inputs))


def test_a_model_goes_to_a_spawned_process(layers):
    inputs = layers.inputs(n=3, w=2)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(operator.call, layers.load("cpu"), *inputs).result()
    np.testing.assert_allclose(found, layers.expected(*inputs), atol=1e-5)


def test_a_pickled_config_keeps_its_choices(layers):
    config = inference.Config(str(layers.path), "")
    config.set_cpu_math_library_num_threads(2)
    config.switch_ir_optim(False)
    config.set_trt_dynamic_shape_info({"x0": [1, 1, 8]}, {"x0": [4, 9, 8]}, {"x0": [2, 3, 8]})
    twin, inputs = pickle.loads(pickle.dumps(config)), layers.inputs(n=1, w=4)
    assert twin.summary() == config.summary()
    (found,) = inference.create_predictor(twin).run(inputs)
    np.testing.assert_allclose(found, layers.expected(*inputs), atol=1e-5)


def test_a_paddle_layer_pickles_with_its_functions(exports):
    for folder in exports.values():
        prefix = next(path for path in folder.rglob("*.infer.*")).as_posix().rpartition(".infer.")[0]
        layer, x = gpurt.jit.load(prefix, device="cpu"), np.full((2, 4), 2, np.float32)
        twin = pickle.loads(pickle.dumps(layer))
        assert twin.function_names() == layer.function_names()
        np.testing.assert_array_equal(twin.infer(x), layer.infer(x))


def test_onnx_runtime_says_what_to_pass_instead(layers):
    with pytest.raises(gpurt.Error, match="Pass its path"):
        pickle.dumps(layers.load("cpu", backend="onnxruntime"))
