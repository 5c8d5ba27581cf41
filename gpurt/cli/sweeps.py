"""The sizes that `gpurt bench` is to visit, from --shape and --sweep."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpurt.cli import samples
from gpurt.cli.options import assignments
from gpurt.cli.samples import Shape
from gpurt.support.errors import Error
from gpurt.support.specs import Profile, Spec

MOST_SIZES = 1000
_SIZES_IN_A_RANGE = 8  # If it has no step.
_NUMBER = "([0-9]{1,18})"
_FORMS = "a list such as 1/2/4, or a range such as 64..640 or 64..640+32"


@dataclass(frozen=True)
class Point:
    sizes: dict[str, int]  # Those that vary.
    shapes: dict[str, Shape]  # Of all the inputs.


class Sweep:
    def __init__(self, shapes: Sequence[str] | None, named: Sequence[str] | None) -> None:
        self._shapes = {
            name: [_values(axis, _bad_shape(name, text)) for axis in re.split("[x,]", text)]
            for name, text in assignments("--shape", "NAME=1x3x224x224", shapes).items()
        }
        self._named = {
            name: _values(text.replace(",", "/"), f"--sweep takes {_FORMS}, but found {text!r} for {name!r}.")
            for name, text in assignments("--sweep", "SIZE=64..640", named).items()
        }
        self.is_wanted = bool(self._named) or any(len(axis) > 1 for axes in self._shapes.values() for axis in axes)

    def points(self, specs: Sequence[Spec], given: Mapping[str, np.ndarray]) -> list[Point]:
        """Every combination. Axes move together if they share a name, or have none and share a position and sizes."""
        self._check_names(specs, given)
        declared = {spec.name: spec.shape or () for spec in specs}
        varying = dict(self._named)
        unnamed: dict[tuple[int, Shape], str] = {}
        forms: dict[str, list[int | str]] = {name: [] for name in self._shapes}
        for name, axes in self._shapes.items():
            for index, values in enumerate(axes):
                size = declared[name][index] if len(declared.get(name, ())) == len(axes) else "?"
                if size not in self._named and len(values) == 1:
                    forms[name].append(values[0])
                    continue
                if isinstance(size, int) or size == "?":
                    size = unnamed.setdefault((index, values), f"{name}[{index}]")
                if varying.setdefault(size, values) != values and len(values) > 1:
                    raise Error(f"The size {size!r} is given two different sweeps. Give it one.")
                forms[name].append(size)
        _check_count(math.prod(map(len, varying.values())))
        points = []
        for numbers in itertools.product(*varying.values()):
            sizes = dict(zip(varying, numbers, strict=True))
            shapes = {
                name: tuple(sizes[each] if isinstance(each, str) else each for each in form)
                for name, form in forms.items()
            }
            points.append(Point(sizes, samples.all_shapes(specs, given, shapes, sizes)))
        return points

    def profile(self, source: str, given: Mapping[str, np.ndarray]) -> dict[str, Profile]:
        """For TensorRT. A point that breaks a fixed size is left out, or the load would fail for all."""
        # They import the runtime, which --help should not pay for.
        from gpurt.frontends import read_model
        from gpurt.graph.shapes.declared import DeclaredSizes
        from gpurt.passes.prepare.open_sizes import open_input_sizes

        imported = read_model(source)
        points = self.points(imported.inputs, given)
        if imported.sizes is DeclaredSizes.ADVICE:
            open_input_sizes(imported.graph)
        specs = imported.inputs
        return profile_over([point for point in points if _fits(point, specs)] or points)

    def _check_names(self, specs: Sequence[Spec], given: Mapping[str, np.ndarray]) -> None:
        open_sizes = {size for spec in specs for size in spec.shape or () if isinstance(size, str)} - {"?"}
        for name in self._named:
            if name not in open_sizes:
                raise Error(
                    f"--sweep names {name!r}, but the model's named open sizes are {sorted(open_sizes)}. "
                    "Use one of those, or sweep an axis of --shape, as in image=1x3x48x64..640."
                )
            for spec in specs:
                if spec.name in given and name in (spec.shape or ()):
                    raise Error(f"--sweep changes {name!r}, but the file for {spec.name!r} fixes it. Use --shape.")


def profile_over(points: Sequence[Point]) -> dict[str, Profile]:
    """For a TensorRT engine that takes them all, and is tuned for the middle one."""
    ordered = sorted(points, key=lambda point: sum(map(math.prod, point.shapes.values())))
    profiles = {}
    for name, middle in ordered[len(ordered) // 2].shapes.items():
        axes = list(zip(*(point.shapes[name] for point in points), strict=True))
        profiles[name] = Profile(list(map(min, axes)), middle, list(map(max, axes)))
    return profiles


def _fits(point: Point, specs: Sequence[Spec]) -> bool:
    pairs = (pair for spec in specs for pair in zip(spec.shape or (), point.shapes[spec.name], strict=False))
    return all(isinstance(declared, str) or declared == size for declared, size in pairs)


def _bad_shape(name: str, text: str) -> str:
    return f"Expected sizes such as 1x3x224x224 for the shape of {name!r}, but found {text!r}. An axis may be {_FORMS}."


def _values(text: str, complaint: str) -> Shape:
    values: list[int] = []
    for part in text.split("/"):
        if not (match := re.fullmatch(rf"{_NUMBER}(?:\.\.{_NUMBER}(?:\+{_NUMBER})?)?", part)):
            raise Error(complaint)
        low, high = int(match[1]), int(match[2] or match[1])
        if high < low or int(match[3] or 1) == 0:
            raise Error(f"Expected a range that runs upwards, in steps of 1 or more, but found {part!r}.")
        if match[3]:
            _check_count(len(steps := range(low, high + 1, int(match[3]))))
            values += steps
        else:
            values += [low + (high - low) * index // (_SIZES_IN_A_RANGE - 1) for index in range(_SIZES_IN_A_RANGE)]
    return tuple(dict.fromkeys(values))  # A size has only one first visit.


def _check_count(count: int) -> None:
    if count > MOST_SIZES:
        raise Error(f"A sweep takes at most {MOST_SIZES:,} sizes, but this one has {count:,}. Use longer steps.")
