"""Models of any node count or weight, for measuring `load` itself."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gpurt.frontends.paddle.formats.messages import ProgramDesc, TensorDesc
from tests.cases.builder import Builder

WIDTH = 32


def chain(g: Builder, nodes: int) -> str:
    x = g.input("n", WIDTH)
    for _ in range(nodes // 4):
        x = g.Tanh(g.Mul(g.Add(g.MatMul(x, g.weight(WIDTH, WIDTH)), g.normal(WIDTH)), 0.5))
    return x


def wide(g: Builder, nodes: int) -> str:
    """All branches read one value, and their results are all alive at once."""
    x = g.Relu(g.input("n", WIDTH))
    return g.Concat(*(g.Softmax(g.MatMul(x, g.weight(WIDTH, WIDTH))) for _ in range(nodes // 2)), axis=1)


def transformer(g: Builder, nodes: int) -> str:
    """Blocks of 25 nodes, which all read one mask."""
    x, mask = g.input("n", "t", WIDTH), g.input("n", 1, 1, "t")

    def dense(value: str) -> str:
        return g.Add(g.MatMul(value, g.weight(WIDTH, WIDTH)), g.normal(WIDTH))

    def heads(value: str, order: list[int]) -> str:
        return g.Transpose(g.Reshape(dense(value), [0, 0, 2, WIDTH // 2]), perm=order)

    for _ in range(nodes // 25):
        scores = g.Add(g.Mul(g.MatMul(heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1])), 0.25), mask)
        mixed = g.Transpose(g.MatMul(g.Softmax(scores), heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = g.LayerNormalization(g.Add(g.Tanh(dense(g.Reshape(mixed, g.Shape(x)))), x), np.ones(WIDTH, np.float32))
    return x


def outputs(g: Builder, count: int) -> list[str]:
    x = g.input("n", WIDTH)
    return [g.Add(x, float(index)) for index in range(count)]


def parts(g: Builder, count: int) -> list[str]:
    """Outputs that are all views of one value."""
    return g.Split(g.Relu(g.input("n", count)), axis=1, num_outputs=count, outputs=count)


def joined_inputs(g: Builder, count: int) -> str:
    """Each has a size of its own."""
    return g.Concat(*(g.input(f"n{index}", WIDTH) for index in range(count)), axis=0)


def stacked_inputs(g: Builder, count: int) -> str:
    """All name one size, as the features of a table do."""
    return g.Concat(*(g.input("n", 1) for _ in range(count)), axis=1)


def summed_inputs(g: Builder, count: int) -> str:
    return g.Sum(*(g.input("n", WIDTH) for _ in range(count)))


def lanes(g: Builder, count: int) -> list[str]:
    """Each input has its own output."""
    return [g.Relu(g.input(f"n{index}", WIDTH)) for index in range(count)]


def weights(g: Builder, count: int) -> str:
    """One table, with that many thousand elements."""
    return g.MatMul(g.input("n", 1000), g.weight(1000, count))


SHAPES = {
    each.__name__: each
    for each in (chain, wide, transformer, outputs, parts, joined_inputs, stacked_inputs, summed_inputs, lanes, weights)
}


def save_graph(shape: str, nodes: int, path: Path) -> Path:
    builder = Builder()
    onnx.save(builder.model(SHAPES[shape](builder, nodes)), path)
    return path


def save_heavy_onnx(weights: list[np.ndarray], folder: Path, external: bool) -> Path:
    """Each weight is transposed, so that loading has to make a new one of each."""
    nodes = []
    for index in range(len(weights)):
        nodes.append(helper.make_node("Transpose", [f"w{index}"], [f"t{index}"]))
        nodes.append(helper.make_node("MatMul", [f"x{index}", f"t{index}"], [f"x{index + 1}"]))
    ends = [helper.make_tensor_value_info(f"x{index}", 1, ["n", len(weights[0])]) for index in (0, len(weights))]
    model = helper.make_model(helper.make_graph(nodes, "heavy", ends[:1], ends[1:]))
    for index, weight in enumerate(weights):
        model.graph.initializer.append(numpy_helper.from_array(weight, f"w{index}"))
    onnx.save(model, folder / "model.onnx", save_as_external_data=external)
    return folder / "model.onnx"


def save_paddle_chain(weights: list[np.ndarray], folder: Path) -> Path:
    """The same products, as a ProgramDesc."""
    program = ProgramDesc()
    block = program.blocks.add(index=0, parent=-1)

    def declare(name: str, shape: tuple[int, ...], persistable: bool = False) -> str:
        tensor = {"tensor": {"data_type": 5, "dims": shape}}
        block.variables.add(name=name, persistable=persistable, type={"kind": 7, "dense": tensor})
        return name

    def add(kind: str, inputs: dict[str, str], output: str, *attributes: dict[str, object]) -> None:
        slots = [{"name": name, "variables": [variable]} for name, variable in inputs.items()]
        block.ops.add(type=kind, inputs=slots, outputs=[{"name": "Out", "variables": [output]}], attributes=attributes)

    column, rows = {"name": "col", "type": 0, "int": 0}, (-1, len(weights[0]))
    add("feed", {"X": "feed"}, x := declare("x", rows), column)
    with (folder / "model.pdiparams").open("wb") as file:
        for index, weight in enumerate(weights):
            operands = {"X": x, "Y": declare(f"w{index:06}", weight.shape, persistable=True)}
            add("matmul_v2", operands, x := declare(f"x{index}", rows), {"name": "trans_y", "type": 6, "boolean": True})
            header = TensorDesc(data_type=5, dims=weight.shape).SerializeToString()
            file.write(bytes(16) + len(header).to_bytes(4, "little") + header + weight.tobytes())
    add("fetch", {"X": x}, "fetch", column)
    (folder / "model.pdmodel").write_bytes(program.SerializeToString())
    return folder / "model.pdmodel"
