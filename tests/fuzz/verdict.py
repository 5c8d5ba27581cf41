"""Whether a result that differs from ONNX Runtime's is wrong."""

import functools

import numpy as np

from tests.fuzz import oracle
from tests.fuzz.undefined import why_undefined

_TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 6e-2}
_SPREADS = 6  # How many times the furthest of a few shaken runs a result may be off.
_SAFE_IN_HALF = 65504 / 4

AGREES, ROUNDING, SECOND_OPINION = "agree", "agree within rounding", "agree with onnx.reference"


class Verdicts:
    """For one set of inputs. `steps` names the tensors that fp16 is not expected to hold if they are too large."""

    def __init__(self, model, feeds, expected, precision, steps=()):
        self._model, self._feeds, self._expected = model, feeds, expected
        self._precision, self._steps = precision, steps

    def on(self, outputs):
        """Says why the outputs pass, or raises."""
        if self._problem(outputs) is None:
            return AGREES
        if excuse := self.excuse:
            return excuse
        if self._allowances is None:
            return "rounding decides a size"
        if self._problem(outputs, self._allowances) is None:
            return ROUNDING
        if problem := self._problem(outputs, self._allowances, oracle.run_reference(self._model, self._feeds)):
            raise AssertionError(problem)
        return SECOND_OPINION

    @functools.cached_property
    def excuse(self):
        values = oracle.inner_values(self._model, self._feeds)
        for node in self._model.graph.node:
            if reason := why_undefined(node, values):
                return reason
        steps = [np.abs(values[name]) for name in self._steps] if self._precision == "fp16" else []
        if any(each.max(initial=0, where=np.isfinite(each)) > _SAFE_IN_HALF for each in steps):
            return "past fp16's range"
        return None

    @functools.cached_property
    def _allowances(self):
        """How far rounding can move each element: without limit where it decides between finite and not."""
        spreads = [np.zeros(each.shape) for each in self._expected]
        for shaken in oracle.shaken_outputs(self._model, self._feeds, self._precision):
            for spread, found, wanted in zip(spreads, shaken, self._expected, strict=True):
                if found.shape != wanted.shape:
                    return None
                np.maximum(spread, _distance(found, wanted), out=spread)
        return [_SPREADS * spread for spread in spreads]

    def _problem(self, outputs, allowances=None, second_opinion=None):
        for index, ((name, found), wanted) in enumerate(zip(outputs.items(), self._expected, strict=True)):
            choices = [wanted, *([second_opinion[index]] if second_opinion else [])]
            choices = [each for each in choices if (each.dtype, each.shape) == (found.dtype, found.shape)]
            if not choices:
                return f"{name} is {found.dtype}{list(found.shape)}, not {wanted.dtype}{list(wanted.shape)}"
            spread = allowances[index] if allowances and found.shape == wanted.shape else 0
            wrong = np.all([_distance(found, each) > self._tolerances(each) + spread for each in choices], axis=0)
            if self._precision != "fp32":  # A small factor may round to 0, and so make NaN of an infinity.
                wrong &= np.isfinite(found) | np.isfinite(choices[0])
            if wrong.any():
                return f"{name} has {found[wrong][:4]}, not {choices[0][wrong][:4]}, in {wrong.sum()} of {wrong.size}"
        return None

    def _tolerances(self, wanted):
        if wanted.dtype.kind != "f":
            return 0
        size = np.nan_to_num(np.abs(wanted.astype(np.float64)), nan=0, posinf=0)
        return max(_TOLERANCES[self._precision], _TOLERANCES["fp16"] * (wanted.dtype == np.float16)) * np.maximum(
            size, 1
        )


def _distance(found, wanted):
    with np.errstate(all="ignore"):
        difference = np.nan_to_num(np.abs(found.astype(np.float64) - wanted), nan=np.inf, posinf=np.inf)
    if wanted.dtype.kind != "f":
        difference = np.maximum(difference, 1)  # Float64 cannot tell large neighbours apart.
    return np.where((found == wanted) | ((found != found) & (wanted != wanted)), 0, difference)
