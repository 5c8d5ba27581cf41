"""gpurt's own ops for weights of a few bits that stay packed. Their NumPy functions define them."""

UNPACK = "UnpackWeights"
PACKED_GATHER = "PackedGather"
PACKED_MATMUL = "PackedMatMul"
STAYS_PACKED = "stays packed"  # In the meta of a node whose weights are not to be widened at load.
