"""Rewrites of the graph, one in each file. `pipeline.py` puts them in order."""
