"""What every launcher works with: the registry, its node's tensors and the GPU's limits."""
