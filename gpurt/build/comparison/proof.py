"""What `load(samples=...)` does: it holds a lower precision to float32's results on the user's own inputs."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from numbers import Real
from typing import Any

from gpurt.build.comparison.sides import Side
from gpurt.build.comparison.verdict import LOWER_PRECISIONS, Verdict, compare
from gpurt.build.digests import weights_checksum
from gpurt.build.settings import Settings
from gpurt.device import is_device_array
from gpurt.frontends import Imported
from gpurt.runtime.inputs import Signature, host_array
from gpurt.runtime.transfers import to_numpy
from gpurt.support.errors import Error
from gpurt.support.precision_choice import PrecisionChoice
from gpurt.support.specs import Spec


def proven(read: Callable[[], Imported], settings: Settings, samples: Any, tolerance: float | None) -> Settings:
    """These settings, with as few further layers in float32 as the search finds to be enough."""
    subject = Side(read, settings)
    if subject.precision not in LOWER_PRECISIONS:
        raise Error(
            f"`samples` are compared with float32, but this model would run as {subject} anyway. "
            'Leave them out, or use precision="fp16", "bf16" or "int8" with a backend that has it.'
        )
    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < math.inf):
        raise Error(f"Expected `tolerance` as a finite number of 0 or more, such as 0.01, but found {tolerance!r}.")
    calls = _as_calls(samples, read().inputs)
    reference = Side(read, Settings(settings.gpu, threads=settings.threads))
    verdict = compare(subject, reference, calls, tolerance, searches=True, lists_layers=False)
    choice = choice_from(verdict, subject, len(calls))
    return replace(settings, fp32_layers=frozenset(choice.layers), choice=choice)


def choice_from(verdict: Verdict, subject: Side, samples: int) -> PrecisionChoice:
    if (outputs := verdict.outputs if verdict.agrees else verdict.cured) is None:
        name, found = next(each for each in verdict.outputs.items() if each[1].exceeds(verdict.tolerance))
        raise Error(
            f"No layers were found whose float32 brings the output {name!r} within {verdict.tolerance:g} ({found}). "
            'Allow a larger tolerance, or use precision="fp32".'
        )
    return PrecisionChoice(
        subject.precision,
        (*sorted(subject.settings.fp32_layers), *(verdict.keep_fp32 or ())),
        float(verdict.tolerance),
        float(max((each.error for each in outputs.values()), default=0)),
        samples,
        weights_checksum(subject.read().graph),
    )


def _as_calls(samples: Any, specs: Sequence[Spec]) -> list[dict[str, Any]]:
    """Inputs by name for each call, from one call's inputs or from an iterable of those."""
    if isinstance(samples, Mapping) or hasattr(samples, "shape"):
        samples = [samples]
    elif isinstance(samples, str | bytes) or not isinstance(samples, Iterable):
        raise Error(f"Expected `samples` as a call's inputs, or a list of those, but found {type(samples).__name__}.")
    elif len(specs) > 1 and isinstance(samples, tuple | list) and any(hasattr(each, "shape") for each in samples):
        samples = [samples]
    signature, calls = Signature(specs, [None] * len(specs)), []
    for number, sample in enumerate(samples, 1):
        try:
            if isinstance(sample, Mapping):
                values = signature.arrange((), sample)
            else:
                is_several = isinstance(sample, tuple) or (isinstance(sample, list) and len(specs) > 1)
                values = signature.arrange(sample if is_several else [sample], {})
            on_host = (to_numpy(value) if is_device_array(value) else value for value in values)
            # A generator may fill one array again and again.
            calls.append({spec.name: deepcopy(host_array(spec, x)) for spec, x in zip(specs, on_host, strict=True)})
        except Error as error:
            raise Error(f"Sample {number}: {error}") from error
    if not calls:
        raise Error("`samples` is empty, so it would prove nothing. Give typical inputs, and the most extreme ones.")
    return calls
