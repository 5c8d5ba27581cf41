"""LSTM, GRU and RNN: one GEMM for the inputs of all steps, then one kernel for the whole recurrence."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from gpurt.graph.dims import static
from gpurt.graph.facts import FLOAT32, Operation
from gpurt.kernels_cuda.elementwise.epilogue import make_epilogue
from gpurt.kernels_cuda.elementwise.formula import Formula
from gpurt.kernels_cuda.gemm.matmul import multiply
from gpurt.kernels_cuda.launch.launcher import can_pack, kernel, launcher, needs_floats
from gpurt.kernels_cuda.launch.site import Site
from gpurt.kernels_cuda.launch.thread_group import MAX_THREADS, WARP
from gpurt.plan.steps import Argument, Launch
from gpurt.plan.tensors import Tensor

_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}
_CHUNK = 4
_PREFERRED_THREADS = 512
_REGISTERS_IN_QUARTER = 16384  # A multiprocessor's warps are dealt out to four register files.
_WORKING_REGISTERS = 64  # What a thread needs besides the weights that it holds.


class _Cell(IntEnum):
    """As the enum in recurrent.cu."""

    LSTM = 0
    GRU = 1
    GRU_RESET_FIRST = 2
    RNN_TANH = 3
    RNN_RELU = 4


@dataclass(frozen=True)
class _Layout:
    """How a block shares out the recurrent weights of one direction."""

    hidden: int
    gates: int

    @property
    def group_size(self) -> int:
        fitting = (count for count in (8, 4, 2) if count * self.hidden <= _PREFERRED_THREADS)
        return next((count for count in fitting if count * _CHUNK <= self.hidden), 1)

    @property
    def threads(self) -> int:
        return -(-self.hidden * self.group_size // WARP) * WARP

    @property
    def chunks(self) -> int:
        return -(-self.hidden // (self.group_size * _CHUNK))

    @property
    def register_chunks(self) -> int:
        warps_in_quarter = -(-self.threads // (4 * WARP))
        registers = min(_REGISTERS_IN_QUARTER // (warps_in_quarter * WARP), 255) // 8 * 8
        return min(max(registers - _WORKING_REGISTERS, 0) // (self.gates * _CHUNK), self.chunks)

    def pack(self, weights: np.ndarray) -> np.ndarray:
        """From [direction, gate * unit, state] to [direction, chunk, gate, unit, lane, 4], padded with zeros."""
        shape = (len(weights), self.gates, self.threads // self.group_size, self.chunks, self.group_size, _CHUNK)
        padded = np.zeros((*shape[:3], self.chunks * self.group_size * _CHUNK), weights.dtype)
        padded[:, :, : self.hidden, : self.hidden] = weights.reshape(-1, self.gates, self.hidden, self.hidden)
        return padded.reshape(shape).transpose(0, 3, 1, 2, 4, 5)


def _cell(operation: Operation) -> _Cell | None:
    """None if its activations are not the usual ones."""
    usual, directions = _ACTIVATIONS[operation.op_type], static(operation.shape(2)[0])
    names = [name.lower() for name in operation.attribute("activations") or usual * directions]
    names = names[: len(usual) * directions]
    if operation.op_type == "RNN" and names == ["relu"] * directions:
        return _Cell.RNN_RELU
    if names != usual * directions:
        return None
    if operation.op_type == "GRU":
        return _Cell.GRU if operation.attribute("linear_before_reset") else _Cell.GRU_RESET_FIRST
    return _Cell.LSTM if operation.op_type == "LSTM" else _Cell.RNN_TANH


def _declines(operation: Operation) -> str | None:
    if any(operation.has(index) and not can_pack(operation, index) for index in (1, 2, 3)):
        return "its weights are empty, or of open shape"
    if operation.has(7) or operation.attribute("input_forget"):
        return "its kernel has no peepholes and no coupled gates"
    if _cell(operation) is None:
        return "its kernel has only the usual activations"
    if not 0 < static(operation.shape(2)[-1]) <= MAX_THREADS:
        return f"its kernel takes a hidden size of 1 to {MAX_THREADS}"
    if operation.has(4) and operation.dtype(4) != np.int32:
        return f"its kernel does not take lengths of {operation.dtype(4)}"
    return needs_floats(operation)


def _biases(site: Site, cell: _Cell, hidden: int) -> tuple[Formula, Tensor | None]:
    """What can be added to the input projections, and what GRU has to add before it resets."""
    if not site.has(3):
        return Formula(), site.weight(np.zeros((static(site.shape(2)[0]), hidden), FLOAT32))
    biases = site.packable(3)
    of_inputs, of_state = biases.reshape(len(biases), 2, -1).swapaxes(0, 1).copy()
    candidate = None
    if cell == _Cell.GRU:
        candidate = site.packed_weight(3, of_state[:, -hidden:].copy(), FLOAT32)
        of_state[:, -hidden:] = 0
    first, second = (site.packed_weight(3, each.reshape(-1), FLOAT32) for each in (of_inputs, of_state))
    return Formula().with_bias(first).with_bias(second), candidate


def _project(site: Site, add_biases: Formula) -> tuple[Tensor, list[Launch]]:
    """The input projections, as [step, direction, sequence, gate * unit]."""
    x, weights = site.input(), site.packable(1)
    directions, width, features = weights.shape
    rows = x.shape[0] * x.shape[1]
    # The input is often a transposed view. Taking its rows as they lie saves a copy.
    swapped = x.transposed((1, 0, 2))
    swaps = x.reshaped((rows, features)) is None and swapped.reshaped((rows, features)) is not None
    x = swapped if swaps else x
    flat = Tensor.new(FLOAT32, (rows, directions * width))
    epilogue = make_epilogue(add_biases, flat, (0, 1))
    launches = multiply(site, site.reshaped(x, (rows, features)), weights.reshape(-1, features), epilogue)
    order = (1, 2, 0, 3) if swaps != bool(site.attribute("layout")) else (0, 2, 1, 3)
    return site.reshaped(flat, (*x.shape[:2], directions, width)).transposed(order), launches


def _sequences(tensor: Tensor | None) -> tuple[Argument, ...]:
    return (None, 0, 0, 0, 0) if tensor is None else (tensor, *[0] * (4 - tensor.rank), *tensor.strides)


def _states(site: Site) -> list[Tensor | None]:
    """The first hidden and cell states, the history, and the last two states, all with the direction first."""
    batch_first = site.attribute("layout")
    history = None
    if site.needs_output(0):
        # Directions lie side by side, so that joining them for the next layer is a view.
        history = Tensor.new(site.dtype(), site.output_shape(), () if batch_first else (0, 2, 1, 3))
        site.set_output(history)
        history = history.transposed((1, 2, 0, 3)) if batch_first else history
    states = [site.input(index) if site.has(index) else None for index in (5, 6)]
    states += [site.output(index) if site.needs_output(index) else None for index in (1, 2)]
    if batch_first:
        states = [state and state.transposed((1, 0, 2)) for state in states]
    return [*states[:2], history, *states[2:]]


@launcher("LSTM", "GRU", "RNN", declines=_declines)
def recurrent(site: Site) -> list[Launch]:
    cell, dtype, weights = _cell(site), site.dtype(), site.packable(2)
    assert cell is not None
    directions, width, hidden = weights.shape
    layout = _Layout(hidden, width // hidden)
    add_biases, candidate_bias = _biases(site, cell, hidden)
    projected, launches = _project(site, add_biases)
    steps, _, batch, _ = projected.shape

    chunk_bytes = layout.gates * layout.threads * _CHUNK * dtype.itemsize
    state_bytes = 2 * layout.chunks * layout.group_size * _CHUNK * FLOAT32.itemsize
    room = site.target.max_shared_bytes - state_bytes - 128  # Dynamic shared memory starts on a multiple of 128.
    shared_chunks = min(room // chunk_bytes, layout.chunks - layout.register_chunks)
    source = kernel(
        "recurrent/recurrent.cu",
        "recur",
        T=dtype,
        cell=int(cell),
        gates=layout.gates,
        hidden=hidden,
        threads=layout.threads,
        group_size=layout.group_size,
        chunks=layout.chunks,
        register_chunks=layout.register_chunks,
        shared_chunks=shared_chunks,
        reverse=site.attribute("direction") == "reverse",
        clip=float(site.attribute("clip", 0)),
    )
    lengths: tuple[Argument, ...] = (None, 0, steps, None)
    if site.has(4):
        fault = site.fault_flag("a sequence length is negative, or more than the number of steps")
        lengths = (site.input(4), *site.input(4).strides, steps, fault)
    arguments = (
        *_sequences(projected),
        site.packed_weight(2, layout.pack(weights), dtype),
        candidate_bias if cell == _Cell.GRU else None,
        *lengths,
        *(word for state in _states(site) for word in _sequences(state)),
    )
    return [*launches, Launch(source, (batch, directions), layout.threads, arguments, shared_chunks * chunk_bytes)]
