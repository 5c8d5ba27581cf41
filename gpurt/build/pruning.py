"""A built model cut down to some of its outputs. The two share their weights, on the host and on the GPU."""

from collections.abc import Collection, Sequence

import onnx_ir as ir

from gpurt.build.loading import build
from gpurt.build.stages import Built, Stored
from gpurt.graph.copying import as_model, copy_graph
from gpurt.graph.edit import captured, is_port, subgraphs
from gpurt.graph.shapes.inference import OPSET
from gpurt.kernels_cuda.launch.site import Storage
from gpurt.passes.simplify.remove_unused import remove_unused


def pruned(built: Built, kept: Collection[str]) -> Built:
    """It takes the same inputs. A model that would do no less work, or has engines to rebuild, comes back as it is."""
    if built.lowered is None or built.settings.backend != "native":
        return built
    whole = built.lowered.graph
    places = [index for index, spec in enumerate(built.outputs) if spec.name in kept]
    needed = _sources([whole.outputs[index] for index in places])
    if all(node in needed or is_port(node) for node in whole):
        return built
    graph = copy_graph(whole)
    outputs = [graph.outputs[index] for index in places]
    graph.outputs.clear()
    graph.outputs.extend(outputs)
    remove_unused(graph)
    stored = Stored(as_model(graph, whole.meta[OPSET]), built.inputs, tuple(built.outputs[index] for index in places))
    return build(stored, built.settings, Storage(dict(built.weights)))


def _sources(outputs: Sequence[ir.Value]) -> set[ir.Node]:
    found: set[ir.Node] = set()
    waiting = list(outputs)
    while waiting:
        if (node := waiting.pop().producer()) is not None and node not in found:
            found.add(node)
            waiting += filter(None, node.inputs)
            waiting += (value for body in subgraphs(node).values() for value in captured(body))
    return found
