"""Keeps sizes that depend on data on the device, by padding tensors to their bounds. See `gpurt.graph.counts`."""
