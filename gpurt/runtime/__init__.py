"""Runs a plan: contexts, binding, replay, inputs and outputs."""
