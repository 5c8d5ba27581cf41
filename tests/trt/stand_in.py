"""TensorRT where no engine can execute: the real parser, and a runtime that holds callers to its contract.

An "engine" is a subgraph's ONNX with its profiles. ONNX Runtime computes it, reading and writing device memory on
the stream that it was given. What TensorRT documents as an error is logged and returns False. What it leaves
undefined fails the test.
"""

import ctypes
import math
import pickle
import threading
import weakref
from collections import Counter
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import tensorrt_rtx_bindings as real

from gpurt.device import Device, open_device
from gpurt.device.dependent import DependentLauncher, PlainLauncher
from gpurt.trt.library import _logger
from tests.comparison import reference_session

SCRATCH_BYTES = 4096
ONLY_IN_RTX = {"ComputeCapability", "CudaGraphStrategy", "DynamicShapesKernelSpecializationStrategy"}
_thread = threading.local()  # Its `tape` is a list while this thread captures.


def refuse(message, result=False):
    _logger(real.ILogger).log(real.ILogger.Severity.ERROR, message)
    return result


class StandIn(ModuleType):
    """`calls` counts what was asked of it, `failing` names calls that must fail, and `spoil` edits results."""

    def __init__(self, name):
        super().__init__(name)
        self.is_rtx = "rtx" in name
        self.__version__ = f"{1 if self.is_rtx else 11}.0.stand-in"  # No real library may find its engines in a cache.
        self.calls, self.failing, self.spoil = Counter(), set(), lambda model, results: results
        self.builds_for_real = self.is_rtx
        self.blueprints, self.profiles_run, self.streams, self.destroyed = [], [], set(), []
        self.OnnxParser, self.Builder = _recording_classes(self)
        self.Runtime = lambda logger: Runtime(self)

    def __getattr__(self, name):
        if name.startswith("_") or (name in ONLY_IN_RTX and not self.is_rtx):
            raise AttributeError(name)
        return getattr(real, name)

    def allows(self, call):
        self.calls[call] += 1
        return call not in self.failing or refuse(f"{call} was told to fail")


class _Quiet:
    def __del__(self):
        """The bindings' own warns that it is deprecated, and Python calls it for every subclass."""


def _recording_classes(library):
    models = {}

    class OnnxParser(_Quiet, real.OnnxParser):
        def __init__(self, network, logger):
            super().__init__(network, logger)
            self._key = id(network)

        def parse(self, model):
            models[self._key] = model
            return super().parse(model)

    class Builder(_Quiet, real.Builder):
        def __init__(self, logger):
            super().__init__(logger)
            self._profiles = []

        def create_optimization_profile(self):
            self._profiles.append(super().create_optimization_profile())
            return self._profiles[-1]

        def build_serialized_network(self, network, config):
            if not library.allows("build_serialized_network"):
                return None
            if library.builds_for_real and super().build_serialized_network(network, config) is None:
                return None
            inputs = [network.get_input(index) for index in range(network.num_inputs)]
            sizes = {each.name for each in inputs if each.is_shape_tensor}

            def limits(profile, name):
                return [tuple(each) for each in (profile.get_shape_input if name in sizes else profile.get_shape)(name)]

            blueprint = SimpleNamespace(
                model=models[id(network)],
                sizes=sizes,
                profiles=[{each.name: limits(profile, each.name) for each in inputs} for profile in self._profiles],
                allows_tf32=config.get_flag(real.BuilderFlag.TF32),
                workspace=config.get_memory_pool_limit(real.MemoryPoolType.WORKSPACE),
            )
            library.blueprints.append(blueprint)
            return pickle.dumps(blueprint)

    return OnnxParser, Builder


class _Noted:
    """None of these keeps its maker alive, and `destroyed` lists the order in which they went."""

    __slots__ = ()

    def __del__(self):
        self._library.destroyed.append(type(self).__name__)


class Runtime(_Noted):
    def __init__(self, library):
        self._library = library

    def deserialize_cuda_engine(self, content):
        allowed = self._library.allows("deserialize_cuda_engine")
        return ICudaEngine(self._library, pickle.loads(content)) if allowed else None


class IRuntimeCache(_Noted):
    def __init__(self, library):
        self._library = library

    def serialize(self):
        return b"kernels"

    def deserialize(self, content):
        return self._library.allows("deserialize") and content == b"kernels"

    def reset(self):
        return self._library.allows("reset")


class IRuntimeConfig(_Noted):
    __slots__ = ("_library", "_strategy", "cuda_graph_strategy", "dynamic_shapes_kernel_specialization_strategy")

    def __init__(self, library):
        self._library, self._strategy = library, None

    def set_execution_context_allocation_strategy(self, strategy):
        self._strategy = strategy

    def create_runtime_cache(self):
        return IRuntimeCache(self._library)

    def set_runtime_cache(self, cache):
        return self._library.allows("set_runtime_cache")


class ICudaEngine(_Noted):
    device_memory_size_v2 = SCRATCH_BYTES

    def __init__(self, library, blueprint):
        self._library, self._blueprint = library, blueprint
        self._model = onnx.load_from_string(blueprint.model)
        onnx.checker.check_model(self._model, full_check=True)
        self._session = reference_session(blueprint.model)
        self._inputs, self._outputs = (
            {each.name: onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type) for each in values}
            for values in (self._model.graph.input, self._model.graph.output)
        )

    def get_tensor_location(self, name):
        return real.TensorLocation.HOST if name in self._blueprint.sizes else real.TensorLocation.DEVICE

    def create_runtime_config(self):
        assert self._library.is_rtx
        return IRuntimeConfig(self._library)

    def create_execution_context(self, how):
        assert getattr(how, "_strategy", how) == real.ExecutionContextAllocationStrategy.USER_MANAGED
        assert getattr(_thread, "tape", None) is None, "it allocates, which a capture forbids"
        return IExecutionContext(self) if self._library.allows("create_execution_context") else None


class IExecutionContext(_Noted):
    def __init__(self, engine):
        self._engine, self._library, self._sizes = weakref.proxy(engine), engine._library, engine._blueprint.sizes
        self._profile, self._shapes, self._addresses, self._scratch = 0, {}, {}, None
        self._has_run = self._is_captured = False

    def set_optimization_profile_async(self, index, stream):
        self._change()
        if not 0 <= index < len(self._engine._blueprint.profiles):
            return refuse("no such profile")
        self._profile, self._shapes = index, {}
        return self._library.allows("set_optimization_profile_async")

    def set_input_shape(self, name, shape):
        self._change()
        if name not in self._engine._inputs or not self._is_in_profile(name, shape):
            return refuse(f"{name} cannot have the shape {shape}")
        assert 0 not in shape, "empty inputs do not work"
        self._shapes[name] = tuple(shape)
        return self._library.allows("set_input_shape")

    def set_tensor_address(self, name, address):
        self._change()
        if name not in self._engine._inputs | self._engine._outputs or (address % 256 and name not in self._sizes):
            return refuse(f"{name} cannot be at {address:#x}")
        self._addresses[name] = address
        return self._library.allows("set_tensor_address")

    def set_device_memory(self, address, nbytes):
        self._change()
        assert nbytes >= SCRATCH_BYTES
        if address % 512:
            refuse("setDeviceMemory: memory must be aligned on 512 byte boundary")
        elif self._library.allows("setDeviceMemory"):
            self._scratch = address

    def infer_shapes(self):
        if not self._library.allows("infer_shapes"):
            raise RuntimeError("shape inference failed")
        inputs = self._engine._inputs
        missing = [name for name in inputs if name not in (self._addresses if name in self._sizes else self._shapes)]
        if not missing:
            feeds = {name: np.ones(shape, inputs[name]) for name, shape in self._shapes.items()} | self._read_sizes()
            results = self._engine._session.run(None, feeds)
            self._output_shapes = {name: each.shape for name, each in zip(self._engine._outputs, results, strict=True)}
        return missing

    def get_tensor_shape(self, name):
        return real.Dims(self._output_shapes[name] if self._library.allows("get_tensor_shape") else (7, 7, 7))

    def execute_async_v3(self, stream):
        engine, tape = self._engine, getattr(_thread, "tape", None)
        if not self._library.allows("execute_async_v3" if tape is None else "capture"):
            return False
        if self.infer_shapes() or self._addresses.keys() != {*engine._inputs, *engine._outputs} or not self._scratch:
            return refuse("not all shapes and addresses are set")
        sizes = self._read_sizes()
        if not all(self._is_in_profile(name, values.ravel()) for name, values in sizes.items()):
            return refuse("a shape input is outside the profile")
        self._library.streams.add(stream)
        if tape is None:
            self._has_run = True
            self._compute(sizes, stream)
        else:
            assert self._has_run, "it must run once at this size before it is captured"
            assert not self._library.is_rtx, "RTX captures graphs of its own"
            self._is_captured = True
            tape.append(lambda stream: self._compute(sizes, stream))
        return True

    def _change(self):
        assert not self._is_captured, "a graph holds this context's state"
        self._has_run = False

    def _is_in_profile(self, name, numbers):
        low, _, high = self._engine._blueprint.profiles[self._profile][name]
        return len(numbers) == len(low) and all(a <= b <= c for a, b, c in zip(low, numbers, high, strict=True))

    def _read_sizes(self):
        found = {}
        for each in self._engine._model.graph.input:
            if each.name in self._sizes:
                shape, dtype = (
                    [dim.dim_value for dim in each.type.tensor_type.shape.dim],
                    self._engine._inputs[each.name],
                )
                raw = ctypes.string_at(self._addresses[each.name], math.prod(shape) * dtype.itemsize)
                found[each.name] = np.frombuffer(raw, dtype).reshape(shape)
        return found

    def _compute(self, sizes, stream):
        engine, device = self._engine, open_device(0)
        self._library.profiles_run.append(self._profile)
        feeds = {name: np.empty(shape, engine._inputs[name]) for name, shape in self._shapes.items()}
        for name, array in feeds.items():
            device.download(array.ctypes.data, self._addresses[name], array.nbytes, stream)
        device.synchronize(stream)
        results = self._library.spoil(engine._model, engine._session.run(None, feeds | sizes))
        written = [(self._addresses[name], each) for name, each in zip(engine._outputs, results, strict=True)]
        written.append((self._scratch, np.full(SCRATCH_BYTES, 0xFF, np.uint8)))
        taken = [(self._addresses[name], array) for name, array in feeds.items()]
        for address, array in written:
            apart = (address + array.nbytes <= start or start + other.nbytes <= address for start, other in taken)
            assert all(apart), "what an engine writes overlaps another of its tensors"
            taken.append((address, array))
            dense = np.ascontiguousarray(array)
            device.upload(address, dense.ctypes.data, dense.nbytes, stream)


def teach_graphs_engines(monkeypatch):
    """A CUDA graph cannot hold a call of ONNX Runtime, so one with an engine replays from a tape of its work."""
    capture, launch, launch_dependently = Device.capture, Device.launch, DependentLauncher.launch_all

    def taped_launch(device, *arguments):
        if (tape := getattr(_thread, "tape", None)) is not None:
            tape.append(lambda stream: launch(device, *arguments[:-1], stream))
            _thread.launches += 1
        launch(device, *arguments)

    def taped_capture(device, stream, record):
        tape = _thread.tape = []
        _thread.launches = 0
        try:
            graph = capture(device, stream, record)
        finally:
            _thread.tape = None
        return (
            graph if len(tape) == _thread.launches else SimpleNamespace(launch=lambda on: [each(on) for each in tape])
        )

    def launch_all(launcher, *arguments, **options):
        """The tape would miss a dependent launch."""
        is_taping = getattr(_thread, "tape", None) is not None
        (PlainLauncher.launch_all if is_taping else launch_dependently)(launcher, *arguments, **options)

    monkeypatch.setattr(DependentLauncher, "launch_all", launch_all)
    monkeypatch.setattr(Device, "launch", taped_launch)
    monkeypatch.setattr(Device, "capture", taped_capture)
