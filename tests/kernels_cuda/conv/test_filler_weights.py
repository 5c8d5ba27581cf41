"""The zeros that pad a convolution's weights must not turn an infinity into NaNs."""

import numpy as np
import pytest

from tests.comparison import assert_matches
from tests.kernels_cuda.conv.convolution_cases import conv, transposed

LAYERS = {
    "narrow_groups": (32, lambda g, x: conv(g, x, 32, 32, (3, 3), group=8, pads=[1] * 4)),
    "odd_groups": (9, lambda g, x: conv(g, x, 9, 6, (3, 2), group=3, dilations=[2, 1], strides=[1, 2])),
    "spare_taps": (24, lambda g, x: transposed(g, x, 24, 20, (3, 2), strides=[2, 3], pads=[1, 0, 0, 0])),
    "dilated_groups": (6, lambda g, x: transposed(g, x, 6, 4, (2, 3), group=2, strides=[1, 2], dilations=[3, 2])),
}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("layer", LAYERS)
def test_what_is_not_finite_reaches_only_the_outputs_that_read_it(layer, precision, cuda, subject):
    channels, build = LAYERS[layer]
    model = subject(lambda g: build(g, g.input("n", channels, "h", "w")))
    (x,) = model.inputs(n=2, h=9, w=7)
    x[0, 1, 2, 2], x[1, -1, 8, 5], x[1, 4, 0, 0] = np.inf, np.nan, -np.inf
    expected = model.expected(x)
    assert np.isinf(expected).any() and np.isnan(expected).any()
    assert_matches(model.load(cuda, precision=precision)(x), expected, precision)
