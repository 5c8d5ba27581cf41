"""`OrtValue` and `IOBinding`, on the host and on a GPU."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import gpurt
import gpurt.onnxruntime as ort
from tests.onnxruntime_api.subjects import assert_same, both, feed, heads, parsed


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


def test_a_value_answers_as_onnx_runtimes_does(place):
    array = np.arange(6, dtype=np.float16).reshape(2, 3)
    ours, theirs = ort.OrtValue.ortvalue_from_numpy(array, place, 0), onnxruntime.OrtValue.ortvalue_from_numpy(array)
    for name in ("shape", "data_type", "element_type", "tensor_size_in_bytes", "has_value", "is_tensor"):
        assert getattr(ours, name)() == getattr(theirs, name)()
    assert ours.device_name() == place
    address, new = ours.data_ptr(), array[::-1] + 1
    ours.update_inplace(new)
    assert_same([ours.numpy()], [new])
    assert ours.data_ptr() == address == ort.OrtValue.from_dlpack(ours).data_ptr()
    with pytest.raises(RuntimeError):
        ours.update_inplace(np.ones(5, np.float16))


def test_buffers_bound_by_address_are_read_and_written_at_each_run(device, place):
    ours, theirs = both(heads(), device)
    x = ort.OrtValue.ortvalue_from_numpy(feed()["x"], place)
    y = ort.OrtValue.ortvalue_from_shape_and_type([3, 8], np.float32, place)
    binding = ours.io_binding()
    binding.bind_input("x", place, 0, onnx.TensorProto.FLOAT, x.shape(), x.data_ptr())
    binding.bind_cpu_input("rows", feed()["rows"])
    binding.bind_ortvalue_input("gain", ort.OrtValue.ortvalue_from_numpy(feed()["gain"]))
    binding.bind_output("z", place)
    binding.bind_output("y", place, 0, np.float32, y.shape(), y.data_ptr())
    kept = []
    for tag in range(3):
        x.update_inplace(array := feed()["x"] + tag)
        ours.run_with_iobinding(binding)
        expected = theirs.run(["z", "y"], feed(x=array))
        assert_same(binding.copy_outputs_to_cpu(), expected)
        assert_same([y.numpy()], expected[1:])
        assert [each.device_name() for each in binding.get_outputs()] == [place, place]
        kept.append((binding.get_outputs()[0], expected[0]))
    assert_same([value.numpy() for value, _ in kept], [array for _, array in kept])
    assert_same(ours.run(["y"], feed(x=x)), expected[1:])


def test_state_may_be_bound_as_input_and_output_at_once(device, place):
    model = parsed("g (float[n] x) => (float[n] y) { y = Add(x, x) }").SerializeToString()
    session, state = both(model, device)[0], ort.OrtValue.ortvalue_from_numpy(np.ones(5, np.float32), place)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert state.numpy().tolist() == [8] * 5
    binding.bind_input("x", place, 0, np.float32, [0], 0)
    binding.bind_output("y", place)
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].shape() == [0]


def test_bfloat16_by_address(place):
    model = parsed("g (bfloat16[2] x) => (float[2] y) { y = Cast<to = 1>(x) }").SerializeToString()
    session = both(model, place)[0]
    x = ort.OrtValue.ortvalue_from_numpy(np.array([1.5, -3], ml_dtypes.bfloat16), place)
    binding = session.io_binding()
    binding.bind_input("x", place, 0, onnx.TensorProto.BFLOAT16, [2], x.data_ptr())
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [1.5, -3]


def test_work_is_ordered_on_the_applications_stream(cupy):
    model = parsed("g (float[n] x) => (float[n] y) { y = Add(x, x) }").SerializeToString()
    stream, x, y = cupy.cuda.Stream(non_blocking=True), cupy.empty([5], np.float32), cupy.empty([5], np.float32)
    session = ort.InferenceSession(model, providers=[("CUDAExecutionProvider", {"user_compute_stream": stream.ptr})])
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, [5], x.data.ptr)
    binding.bind_output("y", "cuda", 0, np.float32, [5], y.data.ptr)
    with stream:
        x.fill(3)
    session.run_with_iobinding(binding)
    assert y.get().tolist() == [6] * 5


def test_mistakes_raise_onnx_runtimes_class_and_write_nothing():
    for session in both(heads()):
        binding, small = session.io_binding(), np.zeros((2, 8), np.float32)
        with pytest.raises(RuntimeError):
            binding.bind_cpu_input("other", small)
        with pytest.raises(RuntimeError):
            session.run_with_iobinding(binding)
        binding.bind_output("y", "cpu", 0, np.float32, small.shape, small.ctypes.data)
        with pytest.raises(RuntimeError):
            session.run_with_iobinding(binding)
        for name, array in feed().items():
            binding.bind_cpu_input(name, array)
        with pytest.raises(RuntimeError) as error:
            session.run_with_iobinding(binding)
        assert isinstance(error.value, gpurt.Error) == isinstance(session, ort.InferenceSession)
        assert not small.any()
