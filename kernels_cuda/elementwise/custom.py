"""Wraps a user's CUDA statements in a kernel. Every name in it comes from the user's own Python function."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.graph.dims import ceil_div
from gpurt.kernels_cuda.elementwise.elementwise import THREADS
from gpurt.kernels_cuda.launch.launcher import C_TYPES, TypeName, kernel, literal
from gpurt.kernels_cuda.launch.site import Site
from gpurt.plan.steps import Argument, Launch


def launch_statements(site: Site, statements: str, inputs: Sequence[str], attributes: Mapping[str, Any]) -> Launch:
    count = len(site.node.outputs)
    tensors = {name: site.dense(index) for index, name in enumerate(inputs) if site.has(index)}
    outputs = {f"out{index or ''}": site.output(index, channels_last=False) for index in range(count)}
    members, arguments = [], list[Argument]()
    for name, tensor in (tensors | outputs).items():
        members.append(f"{'' if name in outputs else 'const '}{C_TYPES[tensor.dtype]}* {name};")
        members.append(f"i64 {name}_shape[{max(tensor.rank, 1)}];")
        arguments += (tensor, *(tensor.shape or (1,)))
    constants = [declaration for name, value in attributes.items() if (declaration := _constant(name, value))]
    lines = ["struct UsersBody {", *members, "__device__ void operator()(const i64 i, const i64 size) const {"]
    generated = "\n".join([*lines, *constants, '#line 1 "your kernel"', statements, "}", "};\n"])
    source = kernel("elementwise/custom.cu", "custom", generated, Body=TypeName("UsersBody"), threads=THREADS)
    size = outputs["out"].size
    # The statements may ask for read-only loads, which no wait orders.
    return Launch(replace(source, awaits=False), ceil_div(size, THREADS), THREADS, (*arguments, size))


def _constant(name: str, value: Any) -> str | None:
    """Only numbers are passed on, since text from a model must never become code."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.ndim > 1 or not array.size:
        return None
    kind, numbers = "float" if array.dtype.kind == "f" else "i64", ", ".join(map(literal, array.ravel().tolist()))
    return f"const {kind} {name}[] = {{{numbers}}};" if array.ndim else f"const {kind} {name} = {numbers};"
