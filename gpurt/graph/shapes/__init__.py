"""Infers symbolic shapes, and compiles them to plain arithmetic."""
