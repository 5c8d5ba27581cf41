"""The part of `onnxruntime.transformers` that applications need to run a model."""
