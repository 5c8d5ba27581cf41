"""Runs a model in two ways, finds the layer where they part, and finds the layers to keep in float32."""
