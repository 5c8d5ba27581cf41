"""What CUDA and the array protocols ask of a library that shares a GPU with others."""

import threading

import pytest

from gpurt import inference
from gpurt.device import Device, driver
from tests.comparison import assert_matches
from tests.emulator.producers import InterfaceProducer


def disturb_captures(monkeypatch, *, is_early, count):
    """Another thread synchronises the device during the first `count` captures. Gives a list of all the tries."""
    capture, tries = Device.capture, []

    def synchronize(device):
        with device.activate():
            driver.api.cuCtxSynchronize()

    def disturbed(device, stream, record):
        tries.append(stream)

        def steps():
            if not is_early:
                record()
            if len(tries) <= count:
                (thread := threading.Thread(target=synchronize, args=(device,))).start()
                thread.join()
            if is_early:
                record()

        return capture(device, stream, steps)

    monkeypatch.setattr(Device, "capture", disturbed)
    return tries


@pytest.mark.parametrize("is_early", [True, False])
def test_an_invalidated_capture_is_run_uncaptured_and_tried_again(layers, cuda, monkeypatch, is_early):
    monkeypatch.setenv("GPURT_EXPERIMENTS", "-any_size")
    model = layers.load(cuda)
    tries, counts = disturb_captures(monkeypatch, is_early=is_early, count=3), []
    for seed in range(12):
        (x,) = layers.inputs(seed, n=3, w=9)
        assert_matches(model(x), layers.expected(x))
        counts.append(len(tries))
    assert counts == [0, 1, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4]  # The waits double, and the fourth try gives the graph.


def overwrite_after(call, x, cupy):
    """Calls on a foreign array, whose own stream then clears it at once."""
    writer, reader = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    with writer:
        array = cupy.asarray(x)
    with reader:
        result = call(InterfaceProducer(array, writer))
    with writer:
        array.fill(0)
        writer.synchronize()
    with reader:
        return result.get()


def test_a_producers_stream_waits_for_our_reads(layers, cuda, cupy):
    model = layers.load(cuda)
    for seed in range(3):
        (x,) = layers.inputs(seed, n=2, w=9)
        assert_matches(overwrite_after(model, x, cupy), layers.expected(x))


def test_it_waits_for_a_predictors_reads_too(layers, cuda, cupy):
    config = inference.Config(str(layers.path))
    config.enable_use_gpu(100, 0)
    predictor = inference.create_predictor(config)
    for seed in range(3):
        (x,) = layers.inputs(seed, n=2, w=9)
        assert_matches(overwrite_after(lambda array: predictor.run([array])[0], x, cupy), layers.expected(x))
