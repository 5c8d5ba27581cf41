"""Paddle's `Config`. It only keeps choices: `building.py` acts on them, and `inert.py` adds the rest of the names."""

import copy
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, TypeVar

from gpurt.inference.enums import PrecisionType, member
from gpurt.inference.inert import PassBuilder, add_inert_methods
from gpurt.support.errors import Error
from gpurt.support.specs import Profile

Path = str | os.PathLike[str]
T = TypeVar("T")
Shapes = Mapping[str, Sequence[int]]


@dataclass
class Choices:
    model_dir: str = ""
    prog_file: str = ""
    params_file: str = ""
    buffers: tuple[bytes, bytes] | None = None
    use_gpu: bool = False
    gpu_device_id: int = 0
    memory_pool_mb: int = 100
    precision: PrecisionType = PrecisionType.Float32
    low_precision_io: bool = False
    fp32_ops: set[str] = field(default_factory=set)
    threads: int | None = None
    ir_optim: bool = True
    cache_dir: str = ""
    use_onnxruntime: bool = False
    ort_optimization: bool = False
    use_tensorrt: bool = False
    tensorrt_workspace: int = 1 << 30
    tensorrt_min_subgraph_size: int = 3
    tensorrt_precision: PrecisionType = PrecisionType.Float32
    calibrates: bool = False
    tensorrt_optimization_level: int = 3
    tensorrt_excluded_ops: set[str] = field(default_factory=set)
    profile: dict[str, Profile] = field(default_factory=dict)
    collects_shapes: bool = False
    uses_tuned_shapes: bool = False
    builds_at_runtime: bool = False
    shape_range_path: str = ""
    switches: dict[str, bool] = field(default_factory=dict)  # These two are only read back. See `inert.py`.
    passes: PassBuilder = field(default_factory=PassBuilder)


def _text(path: Path) -> str:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"Expected a path, but found {type(path).__name__}. For a model in memory, use set_model_buffer.")
    return os.fspath(path)


def _whole(number: int, name: str) -> int:
    if not hasattr(number, "__index__") or number < 0:
        raise Error(f"Expected {name} to be a whole number of 0 or more, but found {number!r}.")
    return operator.index(number)


def _names(names: Iterable[str]) -> set[str]:
    return {names} if isinstance(names, str) else set(names)


def _getter(read: Callable[[Choices], T], description: str) -> Callable[["Config"], T]:
    def method(self: "Config") -> T:
        return read(self._choices)

    method.__doc__ = description
    return method


class Config:
    """Takes a folder, a prefix, an ONNX file or another Config; or the files of a program and its parameters."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    model_dir = _getter(lambda c: c.model_dir, "The folder, prefix or single file that was set.")
    prog_file = _getter(lambda c: c.prog_file, "The program's file, if two were set.")
    params_file = _getter(lambda c: c.params_file, "The parameters' file, if two were set.")
    model_from_memory = _getter(lambda c: c.buffers is not None, "Whether buffers were set.")
    use_gpu = _getter(lambda c: c.use_gpu, "Whether a GPU is asked for.")
    gpu_device_id = _getter(lambda c: c.gpu_device_id, "The GPU's index.")
    xpu_device_id = _getter(lambda _: 0, "0.")
    fraction_of_gpu_memory_for_pool = _getter(lambda _: 0.0, "0.0: no pool is set aside.")
    cpu_math_library_num_threads = _getter(
        lambda c: c.threads or os.cpu_count() or 1, "The limit, or else the number of cores."
    )
    memory_pool_init_size_mb = _getter(lambda c: c.memory_pool_mb, "The size given to `enable_use_gpu`.")
    ir_optim = _getter(lambda c: c.ir_optim, "Whether ops are fused.")
    onnxruntime_enabled = _getter(lambda c: c.use_onnxruntime, "Whether ONNX Runtime is asked for.")
    tensorrt_engine_enabled = _getter(lambda c: c.use_tensorrt, "Whether TensorRT is asked for.")
    tensorrt_precision_mode = _getter(
        lambda c: c.tensorrt_precision, "The precision given to `enable_tensorrt_engine`."
    )
    tensorrt_optimization_level = _getter(lambda c: c.tensorrt_optimization_level, "The level that was set.")
    tensorrt_dynamic_shape_enabled = _getter(lambda c: bool(c.profile), "Whether ranges were given.")
    shape_range_info_collected = _getter(lambda c: c.collects_shapes, "Whether ranges are being collected.")
    shape_range_info_path = _getter(lambda c: c.shape_range_path, "The file of ranges.")
    tuned_tensorrt_dynamic_shape = _getter(lambda c: c.uses_tuned_shapes, "Whether ranges come from a file.")
    trt_allow_build_at_runtime = _getter(lambda c: c.builds_at_runtime, "The flag that was given.")

    def __init__(self, model: "Path | Config | None" = None, params_file: Path | None = None) -> None:
        self._choices = Choices()
        self._stream: Any = None
        if isinstance(model, Config):
            self._choices, self._stream = copy.deepcopy(model._choices), model._stream
        elif model is not None:
            self.set_model(model, params_file)

    def set_model(self, model: Path, params_file: Path | None = None) -> None:
        """Takes what the constructor does. A folder and a name stand for a prefix."""
        choices, first = self._choices, _text(model)
        choices.model_dir, choices.prog_file, choices.params_file, choices.buffers = "", "", "", None
        if params_file is None:
            choices.model_dir = first
        elif os.path.isdir(first):
            choices.model_dir = os.path.join(first, _text(params_file))
        else:
            choices.prog_file, choices.params_file = first, _text(params_file)

    def set_prog_file(self, path: Path) -> None:
        """Names the program's file."""
        self._choices.prog_file, self._choices.buffers = _text(path), None

    def set_params_file(self, path: Path) -> None:
        """Names the parameters' file."""
        self._choices.params_file = _text(path)

    def set_model_buffer(self, program: bytes, program_size: int, parameters: bytes, parameters_size: int) -> None:
        """Takes the two files' bytes. For ONNX the second is empty."""
        buffers = []
        for content, size in ((program, program_size), (parameters, parameters_size)):
            try:
                data = content.encode() if isinstance(content, str) else bytes(memoryview(content))
            except TypeError:
                raise Error(f"Expected a buffer of bytes, but found {type(content).__name__}.") from None
            if _whole(size, "a buffer's size") > len(data):
                raise Error(f"A buffer was said to have {size:,} bytes, but has {len(data):,}. Pass its length.")
            buffers.append(data[:size])
        self._choices.buffers = buffers[0], buffers[1]

    def enable_use_gpu(
        self,
        memory_pool_init_size_mb: int = 100,
        device_id: int = 0,
        precision_mode: PrecisionType = PrecisionType.Float32,
        *,
        precision: PrecisionType | None = None,
    ) -> None:
        """Runs on that GPU, or fails to create the predictor. Memory is taken as needed, whatever the pool's size."""
        pool, index = _whole(memory_pool_init_size_mb, "the pool's size"), _whole(device_id, "device_id")
        choices = self._choices
        choices.precision = member(PrecisionType, precision_mode if precision is None else precision)
        choices.use_gpu, choices.memory_pool_mb, choices.gpu_device_id = True, pool, index

    def disable_gpu(self) -> None:
        """Runs on the CPU, which is the default."""
        self._choices.use_gpu = False

    def enable_low_precision_io(self, x: bool = True) -> None:
        """At 16-bit precision, float32 inputs and outputs take that type."""
        self._choices.low_precision_io = bool(x)

    def exp_disable_mixed_precision_ops(self, names: Iterable[str]) -> None:
        """Keeps these kinds of op in float32."""
        self._choices.fp32_ops = _names(names)

    def set_exec_stream(self, stream: Any) -> None:
        """Queues work on this stream: CuPy's, PyTorch's or a handle. The default is CuPy's current one."""
        self._stream = stream

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        """Limits BLAS and ONNX Runtime during a run. Unless it is called, they use every core."""
        self._choices.threads = max(_whole(count, "the number of threads"), 1)

    def switch_ir_optim(self, x: bool = True) -> None:
        """False leaves out the passes that fuse ops."""
        self._choices.ir_optim = bool(x)

    def set_optim_cache_dir(self, path: Path) -> None:
        """Keeps compiled kernels, TensorRT's engines and calibration tables there."""
        self._choices.cache_dir = _text(path)

    def pass_builder(self) -> PassBuilder:
        """Does nothing. It gives a list of Paddle's passes to edit, none of which runs."""
        return self._choices.passes

    def quantizer_config(self) -> SimpleNamespace:
        """Does nothing. It tunes oneDNN's calibration, and the CPU computes in float32."""
        names = ("set_quant_data", "set_quant_batch_size", "set_enabled_op_types")
        return SimpleNamespace(**dict.fromkeys(names, lambda *_: None))

    def enable_onnxruntime(self) -> None:
        """Runs the model in ONNX Runtime."""
        self._choices.use_onnxruntime = True

    def disable_onnxruntime(self) -> None:
        """Runs the model in gpurt, which is the default."""
        self._choices.use_onnxruntime = False

    def enable_ort_optimization(self) -> None:
        """Turns on ONNX Runtime's graph optimisations even after `switch_ir_optim(False)`."""
        self._choices.ort_optimization = True

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 1 << 30,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: PrecisionType = PrecisionType.Float32,
        use_static: bool = False,
        use_calib_mode: bool = True,
        use_cuda_graph: bool = False,
    ) -> None:
        """Offloads subgraphs to TensorRT, on a GPU. Engines are always cached. `use_calib_mode` calibrates for Int8."""
        choices = self._choices
        choices.tensorrt_workspace = _whole(workspace_size, "workspace_size")
        choices.tensorrt_min_subgraph_size = _whole(min_subgraph_size, "min_subgraph_size")
        choices.tensorrt_precision = member(PrecisionType, precision_mode)
        choices.use_tensorrt, choices.calibrates = True, bool(use_calib_mode)

    def set_tensorrt_optimization_level(self, level: int) -> None:
        """Does nothing. Engines are built at TensorRT's default level."""
        self._choices.tensorrt_optimization_level = level

    def exp_disable_tensorrt_ops(self, names: Iterable[str]) -> None:
        """Keeps these kinds of op out of TensorRT."""
        self._choices.tensorrt_excluded_ops |= _names(names)

    def set_trt_dynamic_shape_info(
        self,
        min_input_shape: Shapes | None = None,
        max_input_shape: Shapes | None = None,
        optim_input_shape: Shapes | None = None,
        disable_trt_plugin_fp16: bool = False,
    ) -> None:
        """Gives the range of each input. Ranges inside the model are derived."""
        bounds = [dict(each or {}) for each in (min_input_shape, optim_input_shape, max_input_shape)]
        profile = {}
        for name in {name: None for each in bounds for name in each}:
            if not all(name in each for each in bounds):
                raise Error(
                    f"Expected a min, a max and an optimal shape for {name!r}, but one is missing. Give all three."
                )
            try:
                profile[name] = Profile(*(each[name] for each in bounds))
            except Error as error:
                raise Error(f"The range of {name!r}: {error}") from None
        self._choices.profile = profile

    def collect_shape_range_info(self, path: Path) -> None:
        """Runs without TensorRT, and writes the inputs' ranges there when the predictor is released, or at exit."""
        self._choices.collects_shapes, self._choices.shape_range_path = True, _text(path)

    def enable_tuned_tensorrt_dynamic_shape(
        self, shape_range_info_path: Path = "", allow_build_at_runtime: bool = True
    ) -> None:
        """Takes the ranges from that file. A size outside them runs on gpurt's kernels: nothing builds in a request."""
        choices = self._choices
        choices.shape_range_path = _text(shape_range_info_path) or choices.shape_range_path
        choices.uses_tuned_shapes, choices.builds_at_runtime = True, bool(allow_build_at_runtime)

    def to_native_config(self) -> SimpleNamespace:
        """The model's files and device, under the field names of Paddle's older configuration."""
        choices = self._choices
        return SimpleNamespace(
            model_dir=choices.model_dir,
            prog_file=choices.prog_file,
            param_file=choices.params_file,
            use_gpu=choices.use_gpu,
            device=choices.gpu_device_id,
        )

    def summary(self) -> str:
        """A table of the choices that take effect."""
        choices = self._choices
        rows: dict[str, object] = {
            "model_dir": choices.model_dir,
            "model_file": choices.prog_file,
            "params_file": choices.params_file,
            "model_from_memory": self.model_from_memory() or "",
            "cpu_math_thread": self.cpu_math_library_num_threads(),
            "use_gpu": choices.use_gpu,
            "gpu_device_id": choices.gpu_device_id if choices.use_gpu else "",
            "precision": choices.precision.name if choices.use_gpu else "",
            "use_tensorrt": choices.use_tensorrt,
            "tensorrt_precision_mode": choices.tensorrt_precision.name if choices.use_tensorrt else "",
            "use_onnxruntime": choices.use_onnxruntime,
            "ir_optim": choices.ir_optim,
            "memory_optim": True,
            "optim_cache_dir": choices.cache_dir,
            "collect_shape_range_info": choices.shape_range_path if choices.collects_shapes else False,
        }
        cells = {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in rows.items()}
        lines = [("Option", "Value"), *((name, text) for name, text in cells.items() if text)]
        left, right = (max(map(len, column)) for column in zip(*lines, strict=True))
        rule = f"+-{'-' * left}-+-{'-' * right}-+"
        heading, *body = (f"| {name:{left}} | {text:{right}} |" for name, text in lines)
        return "\n".join([rule, heading, rule, *body, rule, ""])


add_inert_methods(Config)
