"""Runs stretches of a CPU plan as straight lists of NumPy calls, into buffers that every call reuses."""
