"""Rewrites of the graph, one in each file. `optimize` orders them."""

from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Literal, TypeAlias

import numpy as np
import onnx_ir as ir

from gpurt.graph.collector import no_full_collections
from gpurt.graph.copying import copy_graph
from gpurt.graph.edit import is_port, replace, walk
from gpurt.graph.facts import Operation
from gpurt.graph.faults import attempting
from gpurt.graph.shapes.inference import OPSET, declare_inputs, infer
from gpurt.passes.fusion.fold_into_convolution import fold_into_convolution
from gpurt.passes.fusion.fuse_across_views import fuse_across_views
from gpurt.passes.fusion.fuse_attention import fuse_attention
from gpurt.passes.fusion.fuse_gelu import fuse_gelu
from gpurt.passes.fusion.fuse_layer_norm import fuse_layer_norm
from gpurt.passes.fusion.merge_projections import merge_projections
from gpurt.passes.layout.choose_layout import choose_layout
from gpurt.passes.layout.extend_concatenations import extend_concatenations
from gpurt.passes.precision.integer_gemms import hold_quantized_weights, make_integer_gemms
from gpurt.passes.precision.lower_precision import lower_precision
from gpurt.passes.precision.quantize import (
    Weights,
    check_table,
    name_layers,
    quantizable_layers,
    quantize_inputs,
    quantize_shortcuts,
    quantize_weights,
)
from gpurt.passes.precision.spell_integer_ops import spell_integer_ops
from gpurt.passes.prepare.check_ops import check_ops
from gpurt.passes.prepare.narrow_inputs import narrow_inputs
from gpurt.passes.prepare.normalize import normalize
from gpurt.passes.prepare.tie_sizes import tie_sizes
from gpurt.passes.simplify.decompose import decompose
from gpurt.passes.simplify.draw_in_kernels import draw_in_kernels
from gpurt.passes.simplify.fold_constants import UNFOLDED, fold_constants
from gpurt.passes.simplify.merge_duplicates import merge_duplicates
from gpurt.passes.simplify.remove_unused import remove_unused
from gpurt.passes.simplify.see_through_ranges import see_through_ranges
from gpurt.support.calibration_table import Calibration

Reader: TypeAlias = Literal["native", "tensorrt", "file"]
_BEFORE_QUANTIZING = (fold_constants, tie_sizes, narrow_inputs)


@no_full_collections()
@attempting("optimise the model")
def optimize(
    model: ir.Model,
    *,
    for_gpu: bool,
    half_type: np.dtype | None = None,
    fp32_ops: Container[str] = (),
    fp32_layers: Container[str] = (),
    fuses: bool = True,
    calibration: Calibration | None = None,
    reader: Reader = "native",
) -> ir.Graph:
    """Rewrites the model in place, and gives its graph with the facts of every value.

    `reader` decides what becomes of quantised layers. Only gpurt's own kernels take them as products of integers.
    """

    def is_kept(node: ir.Node) -> bool:
        kinds = ("Gemm", "MatMul") if node.op_type == "Gemm" else (node.op_type,)
        return node.name in fp32_layers or any(kind in fp32_ops for kind in kinds)

    graph = _prepare(model)
    passes: list[Callable[[ir.Graph], None]] = [hold_quantized_weights] if for_gpu or reader == "file" else []
    passes += _BEFORE_QUANTIZING
    if calibration is not None:
        check_table(calibration, name_layers(graph))
        passes.append(partial(quantize_inputs, table=calibration, is_kept=is_kept, symmetric=reader == "tensorrt"))
    if for_gpu and reader == "native":
        passes.append(draw_in_kernels)
    if for_gpu:
        passes.append(spell_integer_ops)
    passes += [decompose, fold_constants]
    if fuses:
        passes += [merge_duplicates, fold_into_convolution]
    if fuses and reader != "file":  # Other runtimes fuse for themselves, and take only some forms of Attention.
        passes += [fuse_gelu, fuse_layer_norm, fuse_attention]
    if fuses and for_gpu:
        passes.append(merge_projections)
    if calibration is not None:
        passes += [quantize_weights, partial(quantize_shortcuts, is_kept=is_kept)]
        if not for_gpu and reader != "file":
            passes.append(fold_constants)
    if for_gpu:
        passes.append(partial(make_integer_gemms, leaves_symmetric=reader == "tensorrt"))
    if fuses and for_gpu and reader == "native":
        passes += [see_through_ranges, fuse_across_views]
    if half_type is not None:
        passes.append(partial(lower_precision, half_type=half_type, fp32_ops=fp32_ops, fp32_layers=fp32_layers))
    if fuses and for_gpu and reader == "native":  # After the casts, so that no part is rounded on its way.
        passes.append(extend_concatenations)
    _run(graph, passes)
    return _finish(graph, for_gpu=for_gpu)


@no_full_collections()
@attempting("optimise the model")
def reopen(model: ir.Model, *, for_gpu: bool) -> ir.Graph:
    """What `optimize` gave, from a copy of it in a file."""
    graph = normalize(model)
    for node in walk(graph):
        if node.op_type == "Identity" and not is_port(node):  # The ports that it had then.
            replace(node, Operation(node).value(0))
    return _finish(graph, for_gpu=for_gpu)


def _run(graph: ir.Graph, passes: Iterable[Callable[[ir.Graph], None]]) -> None:
    for rewrite in passes:
        rewrite(graph)
        remove_unused(graph)


def _finish(graph: ir.Graph, *, for_gpu: bool) -> ir.Graph:
    # Rewrites leave behind the symbols and requirements of nodes that are gone.
    declare_inputs(graph)
    infer(graph)
    if for_gpu:
        choose_layout(graph)
    return graph


@attempting("optimise the model")
def find_layers(model: ir.Model) -> tuple[ir.Graph, dict[ir.Node, Weights]]:
    """Rewrites the model only as far as `optimize` does before it quantises, and gives the layers that it could."""
    name_layers(graph := _prepare(model))
    _run(graph, _BEFORE_QUANTIZING)
    return graph, dict(quantizable_layers(graph))


@attempting("optimise the model")
def for_own_kernels(graph: ir.Graph) -> ir.Graph | None:
    """A copy of a graph made for TensorRT, with its Q/DQ layers as products of integers. None if it has none."""
    if not any(node.meta.get(UNFOLDED) for node in walk(graph)):
        return None
    twin = copy_graph(graph)
    twin.meta[OPSET] = graph.meta[OPSET]
    declare_inputs(twin)
    infer(twin)
    _run(twin, [partial(make_integer_gemms, leaves_symmetric=False)])
    return _finish(twin, for_gpu=True)


def _prepare(model: ir.Model) -> ir.Graph:
    graph = normalize(model)
    remove_unused(graph)
    check_ops(graph)
    declare_inputs(graph)
    return graph
