"""The plan: buffers and steps as data, and their execution."""
