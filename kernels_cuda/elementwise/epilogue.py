"""Generates an epilogue: the struct that loads a formula's operands, computes it and stores it (see epilogue.cuh)."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpurt.device.source import KernelSource
from gpurt.graph.dims import Dim, divides, evaluate, product, symbols_in
from gpurt.kernels_cuda.elementwise.formula import ACCUMULATOR, COLUMN, Formula, Lookup, Number, compute_type
from gpurt.kernels_cuda.launch.launcher import C_TYPES, ConfigValue, TypeName, kernel, literal
from gpurt.plan.steps import Argument
from gpurt.plan.tensors import Tensor

_SOURCE = """\
struct GeneratedEpilogue {{
  static constexpr int vec_size = {vec_size};
  {members}
  struct Operands {{ {operand_members} }};
  __device__ __forceinline__ i64 stored_columns() const {{ return {stored_columns}; }}
  __device__ __forceinline__ Operands load(i64 row, i64 column) const {{
    Operands in;
    {loads}
    return in;
  }}
  __device__ __forceinline__ auto apply(i64 column, const Operands& in,
                                        const Vector<{accumulator_type}, vec_size>& acc = {{}}) const {{
    Vector<{out_type}, vec_size> results;
#pragma unroll
    for (int e = 0; e < vec_size; ++e) {{
      {statements}
      results[e] = {result};
    }}
    return results;
  }}
  __device__ __forceinline__ void put(i64 row, i64 column, const Vector<{out_type}, vec_size>& results) const {{
    store_strided<vec_size, {out_access}, results);
  }}
  __device__ __forceinline__ void store(i64 row, i64 column, const Operands& in,
                                        const Vector<{accumulator_type}, vec_size>& acc) const {{
    put(row, column, apply(column, in, acc));
  }}
}};
"""
GEMM_VEC_SIZE = 8  # The columns that a thread of a GEMM hands its epilogue at once.
_TYPICAL_SIZE = 64


@dataclass(frozen=True)
class Epilogue:
    """It sees the output as a matrix: a column indexes the innermost axis, and a row all the others."""

    source: str
    arguments: tuple[Argument, ...]
    rows: Dim
    stored_columns: Dim  # With the padding.
    transposed_rows: Dim = 1  # How many rows in a row lie side by side in an operand whose columns do not.

    def kernel(self, file: str, function: str, generated: str = "", /, **config: ConfigValue) -> KernelSource:
        """A kernel whose `Config::Epilogue` is this one."""
        return kernel(file, function, self.source + generated, Epilogue=TypeName("GeneratedEpilogue"), **config)

    def named(self, name: str) -> str:
        """The source of a struct of that name, for a kernel that has several."""
        return self.source.replace("GeneratedEpilogue", name)

    @property
    def unstored_arguments(self) -> tuple[Argument, ...]:
        """For a kernel that keeps the results to itself."""
        return (None, *self.arguments[1:])


def storage_order(tensor: Tensor) -> list[int]:
    """The axes that matter to an address, outermost first."""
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


def make_epilogue(
    formula: Formula,
    out: Tensor,
    order: Sequence[int],
    vec_size: int = GEMM_VEC_SIZE,
    *,
    long_rows: bool = False,
    any_width: bool = False,
) -> Epilogue:
    """The last axis of `order` gives the columns. With `long_rows`, so do all before it that memory allows.

    With `any_width`, even fixed widths and strides are arguments, so that layers which differ in those share a kernel.
    """
    lookups = {index: operand for index, operand in enumerate(formula.operands) if isinstance(operand, Lookup)}
    tensors = {
        index: (operand.table if isinstance(operand, Lookup) else operand).broadcast_to(out.shape)
        for index, operand in enumerate(formula.operands)
        if isinstance(operand, Tensor | Lookup)
    }
    indices = {index: lookup.indices.broadcast_to(out.shape) for index, lookup in lookups.items()}
    assert out.padding == 0 or out.strides[order[-1]] == 1, "the padding must follow the columns"
    split = max(len(order) - 1, 0)
    if long_rows and out.padding == 0:
        everything = (out, *tensors.values(), *indices.values())
        while split and all(_continues(t, order[split - 1], order[split]) for t in everything):
            split -= 1
    row_axes = [axis for axis in order[:split] if out.shape[axis] != 1]
    columns = product(out.shape[axis] for axis in order[split:])
    stored_columns = columns + out.padding
    sizes: dict[Dim, str] = {}

    def size(dim: Dim) -> str:
        if isinstance(dim, int) and (dim <= 1 or not any_width):
            return literal(dim)
        return sizes.setdefault(dim, f"size{len(sizes)}")

    def divisor(dim: Dim) -> str:
        return literal(dim) if isinstance(dim, int) else size(dim)

    def access(name: str, tensor: Tensor, extent: Dim, skips: Dim = 0) -> str:
        """The text of a `load_strided` or `store_strided` call, from its last template argument to its count."""
        merged = tensor.transposed(row_axes).merged_axes()
        address, index = name, "row"
        for position, (length, stride) in enumerate(merged, 1):
            if stride != 0:
                address += f" + {index if position == len(merged) else f'modulo({index}, {divisor(length)})'}"
                address += f" * {size(stride)}"
            if any(outer != 0 for _, outer in merged[position:]):
                index = f"quotient({index}, {divisor(length)})"
        column_stride = tensor.strides[order[-1]] if order else 0
        multiple = min(vec_size, 16 // tensor.dtype.itemsize)
        aligned = all(divides(multiple, dim) for dim in (tensor.offset, skips, *(stride for _, stride in merged)))
        count = "vec_size" if divides(vec_size, extent) else f"{size(extent)} - column"
        return f"{literal(aligned)}>({address} + column * {size(column_stride)}, {size(column_stride)}, {count}"

    loads, statements = [], [f"{formula.accumulator_type} {ACCUMULATOR} = acc[e];", f"const i64 {COLUMN} = column + e;"]
    for index, operand in enumerate(formula.operands):
        if isinstance(operand, Lookup):
            extent, chosen = columns, access(f"indices{index}", indices[index], columns).partition("(")[2]
            table = access(f"in{index}", tensors[index], columns, operand.stride)
            bounds = f"{size(operand.size)}, {size(operand.stride)}, in.is_bad{index}"
            load = f"in.x{index} = look_up<vec_size, {table}, {chosen}, {bounds});"
            if operand.fault is not None:
                statements.append(f"if (e == 0 && in.is_bad{index}) *fault{index} = 1;")
        elif isinstance(operand, Tensor):
            padded_alike = operand.is_channels_last and out.is_channels_last and operand.shape[1] == out.shape[1]
            extent = stored_columns if padded_alike else columns
            load = f"in.x{index} = load_strided<vec_size, {access(f'in{index}', tensors[index], extent)});"
        elif isinstance(operand, Number):
            is_whole = isinstance(operand.value, int)
            statements.append(f"const auto x{index} = {'' if is_whole else '__int_as_float'}(int(number{index}));")
            continue
        else:
            statements.append(f"const i64 x{index} = {size(operand)};")
            continue
        # A slice that ends a concatenation can have a vector that is all padding.
        loads.append(load if out.padding == 0 else f"if (column < {size(extent)}) {load}")
        kind = compute_type(tensors[index].dtype)
        statements.append(f"const {kind} x{index} = convert<{kind}>(in.x{index}[e]);")

    out_type = C_TYPES[out.dtype]
    result = f"convert<{out_type}>({formula.result})"
    if out.padding != 0:
        result = f"{COLUMN} < {size(columns)} ? {result} : convert<{out_type}>(0)"
    out_access, stored = access("out", out, stored_columns), size(stored_columns)
    members = [f"{out_type}* out;"]
    members += [f"const {C_TYPES[tensor.dtype]}* in{index};" for index, tensor in tensors.items()]
    members += [f"const {C_TYPES[t.dtype]}* indices{index}; int* fault{index};" for index, t in indices.items()]
    loaded = [f"Vector<{C_TYPES[t.dtype]}, vec_size> x{index};" for index, t in tensors.items()]
    loaded += [f"bool is_bad{index} = false;" for index in lookups]
    members += [f"i64 {name};" for name in sizes.values()]
    numbers = {index: operand.word for index, operand in enumerate(formula.operands) if isinstance(operand, Number)}
    members += [f"i64 number{index};" for index in numbers]
    source = _SOURCE.format(
        vec_size=vec_size,
        accumulator_type=formula.accumulator_type,
        members="\n  ".join(members),
        operand_members=" ".join(loaded),
        stored_columns=stored,
        loads="\n    ".join(loads),
        out_type=out_type,
        statements="\n      ".join([*statements, *formula.statements]),
        result=result,
        out_access=out_access,
    )
    rows = product(out.shape[axis] for axis in row_axes)
    chosen_by = (each for index, lookup in lookups.items() for each in (indices[index], lookup.fault))
    transposes = row_axes and any(
        t.strides[row_axes[-1]] == 1 and t.strides[order[-1]] not in (0, 1) for t in tensors.values()
    )
    arguments = (out, *tensors.values(), *chosen_by, *sizes, *numbers.values())
    return Epilogue(source, arguments, rows, stored_columns, out.shape[row_axes[-1]] if transposes else 1)
