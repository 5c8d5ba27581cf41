"""The plan of ResNet-50, built here with random weights. Its results are checked by the benchmark."""

import pytest

from tests import planning
from tests.cases.table import Case
from tests.kernels_cuda.conv.convolution_cases import norm
from tests.planning import layout_changes, plan_for_h100


def resnet50(g):
    def layer(x, channels, filters, size, stride=1):
        weight = g.weight(filters, channels, size, size)
        return norm(g, g.Conv(x, weight, strides=[stride] * 2, pads=[size // 2] * 4), filters)

    x = g.Relu(layer(g.input("n", 3, "h", "w"), 3, 64, 7, 2))
    x, channels = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = g.Relu(layer(g.Relu(layer(x, channels, width, 1)), width, width, 3, stride))
            y = layer(y, width, 4 * width, 1)
            x, channels = g.Relu(g.Add(y, x if block else layer(x, channels, 4 * width, 1, stride))), 4 * width
    return g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.weight(1000, channels), g.normal(1000), transB=1)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_one_kernel_for_each_layer_and_one_change_of_layout(precision, tmp_path):
    plan = plan_for_h100(Case("resnet50", resnet50, ()).save(tmp_path)[0], precision)
    (segment,) = plan.steps
    # 53 convolutions less 4 shortcuts, two poolings and the classifier. Only the 16-bit stem converts its input.
    assert sum(not launch.is_alternative for launch in segment.launches) == 52 + (precision == "fp32")
    assert layout_changes(plan) == ["input"]
    for shape in ((1, 3, 224, 224), (32, 3, 224, 224), (3, 3, 97, 611)):
        memory = planning.memory(plan, {"x0": shape})
        assert memory.arena_bytes <= 1.2 * memory.live_bytes
