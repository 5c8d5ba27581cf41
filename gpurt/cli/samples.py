"""Made-up inputs, for running a model without data."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from gpurt.cli.formulas import size_from
from gpurt.cli.options import assignments
from gpurt.support.errors import Error
from gpurt.support.specs import Profile, Spec

Shape = tuple[int, ...]

# Why open sizes are needed, and what else would do.
_FOR_SAMPLES = ("Making up data", ", or give data with --input")
FOR_LAUNCHES = ("Listing launches", "")


def parse_shapes(arguments: Sequence[str] | None) -> dict[str, Shape]:
    shapes = {}
    for name, text in assignments("--shape", "NAME=1x3x224x224", arguments).items():
        if not re.fullmatch(r"[0-9]{1,18}([x,][0-9]{1,18})*", text):
            raise Error(f"Expected sizes such as 1x3x224x224 for the shape of {name!r}, but found {text!r}.")
        shapes[name] = tuple(map(int, re.split("[x,]", text)))
    return shapes


def inputs_of(source: str) -> list[Spec]:
    """Without loading the model, which may need the inputs' shapes first."""
    from gpurt.frontends import read_model  # It imports ONNX, which --help should not pay for.

    return list(read_model(source).inputs)


def complete(
    specs: Sequence[Spec], given: Mapping[str, np.ndarray], shapes: Mapping[str, Shape]
) -> dict[str, np.ndarray]:
    """The given inputs, and a made-up one for each of the model's others."""
    found, generator = all_shapes(specs, given, shapes, {}), np.random.default_rng(0)
    return {
        spec.name: given[spec.name] if spec.name in given else _sample(spec, found[spec.name], generator)
        for spec in specs
    }


def all_shapes(
    specs: Sequence[Spec],
    given: Mapping[str, np.ndarray],
    shapes: Mapping[str, Shape],
    open_sizes: Mapping[str, int],
    need: tuple[str, str] = _FOR_SAMPLES,
) -> dict[str, Shape]:
    names = [spec.name for spec in specs]
    if unknown := [name for name in (*given, *shapes) if name not in names]:
        raise Error(f"The model's inputs are {names}, but the command names {unknown}. Use the model's names.")
    if both := [name for name in shapes if name in given]:
        raise Error(f"Both --input and --shape name {both}. A file has its own shape, so give only one of them.")
    known = {**shapes, **{name: array.shape for name, array in given.items()}}
    # One input's shape settles the dimensions that others share with it by name.
    sizes = {
        dimension: size
        for spec in specs
        for dimension, size in zip(spec.shape or (), known.get(spec.name, ()), strict=False)
        if isinstance(dimension, str) and dimension != "?"
    } | dict(open_sizes)
    return {spec.name: known[spec.name] if spec.name in known else _settled(spec, sizes, *need) for spec in specs}


def profile_for(arrays: Mapping[str, np.ndarray]) -> dict[str, Profile]:
    """For a TensorRT engine that takes just these shapes."""
    return {name: Profile(array.shape, array.shape, array.shape) for name, array in arrays.items()}


def _settled(spec: Spec, sizes: Mapping[str, int], purpose: str, alternative: str) -> Shape:
    shape = [size_from(each, sizes) if isinstance(each, str) else each for each in spec.shape or ()]
    if spec.shape is None or None in shape:
        form = "x".join(str(each) if isinstance(each, int) else "?" for each in spec.shape or ()) or "SIZES"
        raise Error(
            f"{purpose} needs the open sizes of the input {spec}. "
            f"Fill them in as --shape {spec.name}={form}{alternative}."
        )
    return tuple(size for size in shape if size is not None)


def _sample(spec: Spec, shape: Shape, generator: np.random.Generator) -> np.ndarray:
    if spec.dtype is None or spec.dtype.kind == "O":
        raise Error(f"Only numeric tensors can be made up, but the model takes {spec}. Run it from Python.")
    try:
        # One is a valid token, length or index in nearly any model, and as a mask it hides nothing.
        if spec.dtype.kind in "biu":
            return np.ones(shape, spec.dtype)
        return generator.standard_normal(shape, np.float32).astype(spec.dtype, copy=False)
    except (MemoryError, ValueError) as error:
        raise Error(
            f"Cannot make the input {spec.name!r} in the shape {shape} ({error}). Use a smaller one."
        ) from error
