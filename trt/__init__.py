"""The place of the TensorRT backend. It exports nothing yet."""
