"""Writes each segment of kernel launches as a function of its sizes, for `runtime/exported/gpu.py` to run."""

from gpurt.device.compiler import read_with_headers
from gpurt.device.source import KernelSource
from gpurt.graph.dims import Symbol, static
from gpurt.graph.shapes.arithmetic import Arithmetic
from gpurt.kernels_cuda.launch.site import Target
from gpurt.plan.steps import Argument, Segment
from gpurt.plan.tensors import Buffer, Lifetime, Tensor
from gpurt.runtime.binding import Binder
from gpurt.tools.export.codegen.literals import indented, listing, literal, tuple_of
from gpurt.tools.export.codegen.weights import Weights

_HEADER = '''"""The model's kernel launches: kernel, grid, threads, bytes of shared memory, and arguments."""

from pathlib import Path

import numpy as np

from .device.source import KernelSource
from .graph.shapes.numbers import scaled
from .runtime.exported.gpu import Gpu

_SOURCES = Path(__file__).with_name("kernels")'''


class Segments:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._functions: list[str] = []
        self._kernels: dict[KernelSource, int] = {}  # With the most shared memory of any launch.
        self._lasting: dict[Buffer, str] = {}
        self._uploaded: list[int] = []
        self._workspace: list[int] = []
        self._faults: list[str] = []

    def add(self, segment: Segment) -> tuple[str, list[Symbol]]:
        """Gives the function's name, and the symbols that it takes."""
        binder = Binder(segment, {})
        symbols = {symbol: f"s{index}" for index, symbol in enumerate(binder.symbols)}
        lines: list[str] = []
        number = Arithmetic(symbols, lines)
        for need in binder.checks.values():
            message = f"{need.node.op_type} node {need.node.name!r} needs {need.need}"
            lines.append(f"plan.require({number(need.holds)}, {literal(message)})")
        places = {buffer: self._lasting_place(buffer) for buffer in binder.lasting_buffers}
        for index, (buffer, below) in enumerate(zip(binder.arena_buffers, binder.placement.below, strict=True)):
            places[buffer] = f"b{index}"
            lines.append(f"b{index} = plan.buffer({number(buffer.nbytes)}, below={literal(below)})")

        def word(argument: Argument) -> str:
            if not isinstance(argument, Tensor):
                return "0" if argument is None else number(argument)
            offset = number(argument.offset * argument.dtype.itemsize)
            return places[argument.buffer] + ("" if offset == "0" else f" + {offset}")

        def place(tensor: Tensor) -> str:
            return f"{word(tensor)}, {literal(tensor.dtype)}, {tuple_of(map(number, tensor.shape))}"

        lines += [f"plan.input({place(tensor)}, {literal(value.name)})" for value, tensor in segment.inputs.items()]
        for launch in segment.launches:
            self._kernels[launch.kernel] = max(self._kernels.get(launch.kernel, 0), launch.shared_bytes)
            grid, words = tuple_of(map(number, launch.grid)), tuple_of(map(word, launch.arguments))
            when = "" if launch.when == 1 else f", when={number(launch.when)}"
            kernel = list(self._kernels).index(launch.kernel)
            lines.append(f"# {launch.kernel.function}: {launch.label!a}")
            lines.append(f"plan.launch({kernel}, {grid}, {launch.threads:d}, {launch.shared_bytes:d}, {words}{when})")
        lines += [f"plan.output({place(tensor)})" for tensor in segment.outputs.values()]
        name = f"segment_{len(self._functions)}"
        signature = f"def {name}({', '.join(['plan', *symbols.values()])}):"
        self._functions.append("\n".join([signature, *indented(lines or ["pass"])]))
        return name, binder.symbols

    def _lasting_place(self, buffer: Buffer) -> str:
        if buffer not in self._lasting:
            if buffer.lifetime is Lifetime.MODEL:
                assert buffer.data is not None
                self._lasting[buffer] = f"plan.weight[{len(self._uploaded)}]"
                self._uploaded.append(self._weights.add(buffer.data))
            elif buffer.lifetime is Lifetime.CONTEXT:
                self._lasting[buffer] = f"plan.workspace[{len(self._workspace)}]"
                self._workspace.append(static(buffer.nbytes))
            else:
                self._lasting[buffer] = f"plan.fault[{len(self._faults)}]"
                self._faults.append(buffer.message)
        return self._lasting[buffer]

    def files(self, target: Target) -> dict[str, str]:
        """The launches, and the CUDA files that they need."""
        files: dict[str, str] = {}
        for path in {kernel.file for kernel in self._kernels}:
            files |= {f"kernels/{name}": text for name, text in read_with_headers(path).items()}
        tables = [
            listing("KERNELS", (_kernel_row(kernel, shared) for kernel, shared in self._kernels.items())),
            f"UPLOADED = {literal(self._uploaded)}",
            f"WORKSPACE_BYTES = {literal(self._workspace)}",
            listing("FAULTS", map(literal, self._faults)),
        ]
        opening = (
            "def open_gpu(w):\n"
            f"    return Gpu(KERNELS, [w[i] for i in UPLOADED], WORKSPACE_BYTES, FAULTS, {target.capability})\n"
        )
        return files | {"launches.py": "\n\n\n".join([_HEADER, *self._functions, "\n".join(tables), opening])}


def _kernel_row(kernel: KernelSource, shared_bytes: int) -> str:
    text = "".join(f"        {literal(line)}\n" for line in kernel.definitions.splitlines(keepends=True))
    source = f"KernelSource(_SOURCES / {kernel.file.name!r}, {kernel.function!r}, (\n{text}    ), {kernel.awaits})"
    return f"({source}, {shared_bytes:d})"
