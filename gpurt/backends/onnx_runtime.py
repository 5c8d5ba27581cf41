"""Runs the whole model, as a frontend gave it, in ONNX Runtime."""

import contextlib
import functools
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from gpurt.backends import onnx_runtime_quantized as quantized
from gpurt.device import Device
from gpurt.graph import standard
from gpurt.support import real_onnxruntime
from gpurt.support.errors import Error

CUDA_PROVIDER, CUDA_MEMORY = "CUDAExecutionProvider", "cuda"
_ERRORS_ONLY = 3
_FATAL_ONLY = 4  # A failed run raises, so its log line would only say it twice.


def _package() -> Any:
    try:
        return real_onnxruntime.load()
    except ImportError as error:
        raise Error(
            'The ONNX Runtime backend needs its package. Install it with: pip install "gpurt[onnxruntime]"'
        ) from error


def has_cuda() -> bool:
    """Also readies the provider, so it must come before a session that uses it."""
    _preload_libraries(runtime := _package())
    return CUDA_PROVIDER in runtime.get_available_providers()


@functools.cache
def _preload_libraries(runtime: Any) -> None:
    """The loader does not look in pip's CUDA and cuDNN packages. A build with no CUDA loads nothing."""
    with contextlib.redirect_stdout(sys.stderr):  # It prints its failures.
        runtime.preload_dlls()


class OnnxRuntimeExecutor:
    def __init__(self, model: ir.Model, gpu: Device | None, threads: int | None, optimizes: bool) -> None:
        runtime = _package()
        self._gpu = gpu
        self._input_names = [value.name for value in model.graph.inputs]
        self._output_names = [value.name for value in model.graph.outputs]
        self._smallest_inputs = {
            value.name: ([size if isinstance(size, int) else 1 for size in value.shape or ()], value.dtype.numpy())
            for value in model.graph.inputs
            if value.dtype is not None
        }
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or 0, _ERRORS_ONLY
        if not optimizes:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        providers: list[Any] = ["CPUExecutionProvider"]
        if gpu is not None:
            self._require_cuda(has_cuda())
            providers = [(CUDA_PROVIDER, {"device_id": gpu.index, "use_tf32": 0})]
        else:
            quantized.make_products_exact(model, runtime)
            _start_with_a_small_tensor(model.graph)
        if quantized.fusing_would_misread_scales(model):
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        standard.suit_onnx_runtime(model)
        try:
            self._session = _open(runtime, model, options, providers)
        except Exception as error:  # Its exceptions share no other base.
            raise Error(
                f'ONNX Runtime {runtime.__version__} refused the model: {error}. Use backend="native".'
            ) from error
        self._session.disable_fallback()
        if gpu is not None:  # Without its libraries the provider is listed, but quietly left out.
            self._require_cuda(CUDA_PROVIDER in self._session.get_providers())
        self._run_options = runtime.RunOptions()
        self._run_options.log_severity_level = _FATAL_ONLY

    @staticmethod
    def _require_cuda(is_there: bool) -> None:
        if not is_there:
            raise Error(
                "A GPU was asked for, but this ONNX Runtime has no working CUDA provider. Use the CPU, or run: "
                'pip uninstall onnxruntime && pip install "onnxruntime-gpu[cuda,cudnn]"'
            )

    def run(self, inputs: Sequence[Any], *, on_device: bool = False, in_place: bool = False) -> list[Any]:
        try:
            if on_device:
                assert self._gpu is not None
                with self._gpu.activate():
                    return self._run_bound(inputs, self._gpu)
            feeds = dict(zip(self._input_names, inputs, strict=True))
            return self._session.run(self._output_names, feeds, self._run_options)
        except Error:
            raise
        except Exception as error:
            raise Error(f"ONNX Runtime failed: {error}. Check the sizes and values given.") from error

    def _run_bound(self, inputs: Sequence[Any], gpu: Device) -> list[Any]:
        """ONNX Runtime works on a stream of its own, so the host waits on either side of it."""
        stream, binding = gpu.arrays.current_stream(), self._session.io_binding()
        for name, array in zip(self._input_names, inputs, strict=True):
            if isinstance(array, np.ndarray):
                binding.bind_cpu_input(name, np.require(array, requirements="C"))
            elif array.size == 0:  # It has no address.
                binding.bind_cpu_input(name, np.empty(array.shape, array.dtype))
            else:
                element_type = int(ir.DataType.from_numpy(array.dtype))
                binding.bind_input(name, CUDA_MEMORY, gpu.index, element_type, array.shape, gpu.arrays.address(array))
        for name in self._output_names:
            binding.bind_output(name, CUDA_MEMORY, gpu.index)
        gpu.synchronize(stream)
        self._session.run_with_iobinding(binding, self._run_options)
        results, outputs = binding.get_outputs(), []
        for result in results:
            outputs.append(array := gpu.arrays.empty(result.shape(), ir.DataType(result.element_type()).numpy()))
            if array.size:
                gpu.copy(gpu.arrays.address(array), result.data_ptr(), array.nbytes, stream)
        gpu.synchronize(stream)
        return outputs

    def shrink(self) -> int:
        """Its arena shrinks only at the end of a run, so this starts one that stops before its first op."""
        options = _package().RunOptions()
        options.log_severity_level, options.terminate = _FATAL_ONLY, True
        arenas = "cpu:0" if self._gpu is None else f"cpu:0;gpu:{self._gpu.index}"
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arenas)
        with contextlib.suppress(Exception):
            self._session.run(None, {name: np.zeros(*form) for name, form in self._smallest_inputs.items()}, options)
        return 0  # It does not say how much.

    def describe(self) -> Iterable[str]:
        providers = ", ".join(self._session.get_providers())
        return [f"ONNX Runtime {_package().__version__} runs the whole model, with {providers}."]


def _start_with_a_small_tensor(graph: ir.Graph) -> None:
    """Its arena never gives back its first region, which is as large as the first tensor that a run makes.

    It runs the graph's last leaf first. The new node reads an input with a default, so it is not folded away.
    """
    source = standard.add_initializer(graph, np.zeros(1, np.float32))
    result = ir.val(f"{source.name}.negated", source.dtype, source.shape)
    graph.inputs.append(source)
    graph.append(ir.node("Neg", [source], outputs=[result], name=result.name))
    graph.outputs.append(result)


def _open(runtime: Any, model: ir.Model, options: Any, providers: list[Any]) -> Any:
    """Through a file, because a session keeps the bytes that it was made from."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        standard.save(model, path := Path(folder, "model.onnx"))
        return runtime.InferenceSession(str(path), options, providers=providers, enable_fallback=False)
