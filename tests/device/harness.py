"""Runs bare kernels through the seam."""

from pathlib import Path

import numpy as np

from gpurt.device import KernelSource
from gpurt.device.tensor_maps import FIELDS, MAP_WORDS, MapEncoder

PROBES = Path(__file__).with_name("probes.cu")


def source(function, config="", file=PROBES):
    return KernelSource(file, function, f"struct Config {{ {config} }};")


def put(device, host, stream=0):
    host = np.ascontiguousarray(host)
    memory = device.allocate(host.nbytes)
    device.upload(memory.address, host.ctypes.data, host.nbytes, stream)
    device.synchronize(stream)
    return memory


def fetch(device, memory, dtype, stream=0):
    host = np.empty(memory.nbytes, np.uint8)
    device.download(host.ctypes.data, memory.address, host.nbytes, stream)
    device.synchronize(stream)
    return host.view(dtype)


def encode_maps(device, *matrices):
    """Each is given by its fields."""
    fields = np.array(matrices, np.int64).ravel()
    with device.activate():
        encoder = MapEncoder(len(fields), len(matrices))
        encoder.words[: len(fields)] = fields
        encoder.encode(np.arange(len(fields)).reshape(-1, FIELDS))
    return encoder.words[len(fields) :].reshape(-1, MAP_WORDS)


def launch(device, kernel, *arguments, grid=(1, 1, 1), threads=32, shared=0, stream=0):
    words = np.array([getattr(argument, "address", argument) for argument in arguments], np.int64)
    device.launch(kernel, grid, threads, shared, words.ctypes.data, words.nbytes, stream)


def run(device, kernel_source, output, *arguments, **options):
    """Passes a copy of `output` and then `arguments`, arrays as pointers, and gives what became of `output`."""
    with device.activate():
        (kernel,) = device.load_kernels([kernel_source])
        kernel.reserve_shared(options.get("shared", 0))
        held = [put(device, each) if isinstance(each, np.ndarray) else each for each in (output, *arguments)]
        launch(device, kernel, *held, **options)
        return fetch(device, held[0], output.dtype).reshape(output.shape)
