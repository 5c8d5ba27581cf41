"""Checks a graph, gives it the form that other passes expect, and settles its inputs' sizes."""
