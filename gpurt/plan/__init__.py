"""The plan: buffers and steps, as data."""
