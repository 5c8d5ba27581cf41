"""Generates the struct that loads a formula's operands, computes it and stores the result (see epilogue.cuh)."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpurt.graph.dims import Dim, divides, evaluate, product, symbols_in
from gpurt.kernels_cuda.elementwise.formula import ACCUMULATOR, COLUMN, Formula, compute_type
from gpurt.kernels_cuda.launch.launcher import C_TYPES, literal
from gpurt.plan.steps import Argument
from gpurt.plan.tensors import Tensor

_SOURCE = """\
struct GeneratedWriter {{
  static constexpr int lanes = {lanes};
  {members}
  struct Operands {{ {operand_members} }};
  __device__ __forceinline__ i64 stored_columns() const {{ return {stored_columns}; }}
  __device__ __forceinline__ Operands load(i64 row, i64 column) const {{
    Operands in;
    {loads}
    return in;
  }}
  __device__ __forceinline__ void store(i64 row, i64 column, const Operands& in,
                                        const Vector<{sum_type}, lanes>& sums) const {{
    Vector<{out_type}, lanes> run;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) {{
      {statements}
      run[lane] = {result};
    }}
    write_run<lanes, {out_access}, run);
  }}
}};
"""
_TYPICAL_SIZE = 64


@dataclass(frozen=True)
class Writer:
    """The output seen as rows of columns, where a row's index runs over all the outer axes."""

    source: str
    arguments: tuple[Argument, ...]
    rows: Dim
    stored_columns: Dim  # With the padding.


def storage_order(tensor: Tensor) -> list[int]:
    """The axes that have to be walked, outermost first."""
    typical = dict.fromkeys(symbols_in(tensor.strides), _TYPICAL_SIZE)
    axes = [
        axis
        for axis, (size, stride) in enumerate(zip(tensor.shape, tensor.strides, strict=True))
        if size != 1 or (stride == 1 and tensor.padding != 0)
    ]

    def distance(axis: int) -> int:
        """Padding follows the axis whose stride is always 1, though others' are 0 where the tensor is empty."""
        stride = tensor.strides[axis]
        return -1 if stride == 1 and tensor.padding != 0 else abs(evaluate(stride, typical))

    return sorted(axes, key=distance, reverse=True)


def _continues(tensor: Tensor, outer: int, inner: int) -> bool:
    return tensor.strides[outer] == tensor.strides[inner] * tensor.shape[inner]


def make_writer(formula: Formula, out: Tensor, order: Sequence[int], lanes: int, *, long_rows: bool = False) -> Writer:
    """The last axis of `order` gives the columns. With `long_rows`, so do all before it that memory allows."""
    tensors = {
        index: operand.broadcast_to(out.shape)
        for index, operand in enumerate(formula.operands)
        if isinstance(operand, Tensor)
    }
    assert out.padding == 0 or out.strides[order[-1]] == 1, "the padding must follow the columns"
    split = max(len(order) - 1, 0)
    if long_rows and out.padding == 0:
        while split and all(_continues(t, order[split - 1], order[split]) for t in (out, *tensors.values())):
            split -= 1
    row_axes = [axis for axis in order[:split] if out.shape[axis] != 1]
    columns = product(out.shape[axis] for axis in order[split:])
    stored_columns = columns + out.padding
    sizes: dict[Dim, str] = {}

    def size(dim: Dim) -> str:
        return literal(dim) if isinstance(dim, int) else sizes.setdefault(dim, f"size{len(sizes)}")

    def access(name: str, tensor: Tensor, extent: Dim) -> str:
        """The text from a run function's last template argument to its count."""
        runs: list[tuple[Dim, Dim]] = []
        for axis in reversed(row_axes):
            if runs and tensor.strides[axis] == runs[-1][0] * runs[-1][1]:
                runs[-1] = (runs[-1][0] * tensor.shape[axis], runs[-1][1])
            else:
                runs.append((tensor.shape[axis], tensor.strides[axis]))
        address, index = name, "row"
        for position, (length, stride) in enumerate(runs, 1):
            if stride != 0:
                address += f" + {index if position == len(runs) else f'modulo({index}, {size(length)})'}"
                address += f" * {size(stride)}"
            if any(outer != 0 for _, outer in runs[position:]):
                index = f"quotient({index}, {size(length)})"
        step = tensor.strides[order[-1]] if order else 0
        multiple = min(lanes, 16 // tensor.dtype.itemsize)
        aligned = all(divides(multiple, dim) for dim in (tensor.offset, *(stride for _, stride in runs)))
        count = "lanes" if divides(lanes, extent) else f"{size(extent)} - column"
        return f"{literal(aligned)}>({address} + column * {size(step)}, {size(step)}, {count}"

    loads, statements = [], [f"{formula.sum_type} {ACCUMULATOR} = sums[lane];", f"const i64 {COLUMN} = column + lane;"]
    for index, operand in enumerate(formula.operands):
        if not isinstance(operand, Tensor):
            statements.append(f"const i64 x{index} = {size(operand)};")
            continue
        padded_alike = operand.is_channels_last and out.is_channels_last and operand.shape[1] == out.shape[1]
        extent = stored_columns if padded_alike else columns
        load = f"in.x{index} = read_run<lanes, {access(f'in{index}', tensors[index], extent)});"
        # A slice that ends a concatenation can have a run that is all padding.
        loads.append(load if out.padding == 0 else f"if (column < {size(extent)}) {load}")
        kind = compute_type(operand.dtype)
        statements.append(f"const {kind} x{index} = convert<{kind}>(in.x{index}[lane]);")

    out_type = C_TYPES[out.dtype]
    result = f"convert<{out_type}>({formula.result})"
    if out.padding != 0:
        result = f"{COLUMN} < {size(columns)} ? {result} : convert<{out_type}>(0)"
    out_access, stored = access("out", out, stored_columns), size(stored_columns)
    members = [f"{out_type}* out;"]
    members += [f"const {C_TYPES[tensor.dtype]}* in{index};" for index, tensor in tensors.items()]
    members += [f"i64 {name};" for name in sizes.values()]
    source = _SOURCE.format(
        lanes=lanes,
        sum_type=formula.sum_type,
        members="\n  ".join(members),
        operand_members=" ".join(f"Vector<{C_TYPES[t.dtype]}, lanes> x{index};" for index, t in tensors.items()),
        stored_columns=stored,
        loads="\n    ".join(loads),
        out_type=out_type,
        statements="\n      ".join([*statements, *formula.statements]),
        result=result,
        out_access=out_access,
    )
    rows = product(out.shape[axis] for axis in row_axes)
    return Writer(source, (out, *tensors.values(), *sizes), rows, stored_columns)
