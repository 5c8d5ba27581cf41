"""The table of lowerings, and how an op's operands and attributes become a lowering's arguments.

A lowering's signature is the op's description. After the builder come PIR's operands, in order, and then the
attributes as keywords. In a ProgramDesc, a parameter `out_size` is the slot `OutSize` or the attribute `out_size`,
unless `aliases` names other sources. Whatever the signature does not account for is an error.
"""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from onnx_ir import DataType, Value

from gpurt.frontends.paddle.formats.dtypes import DTYPES, UNSET
from gpurt.frontends.paddle.formats.program import Dialect
from gpurt.frontends.paddle.lowering.builder import Unsupported, known, known_integers

Function = TypeVar("Function", bound=Callable[..., Any])

# Attributes that place, tune or annotate a kernel, and leave its result alone.
_HINTS = re.compile(
    r"op_(role|role_var|namescope|device|callstack|dist_attr)|struct_name|stop_gradient|persistable|origin_id|is_test"
    r"|place|place_type|force_cpu|use_(cudnn|mkldnn|onednn|addto)|workspace_size_MB|exhaustive_search|[xy]_data_format"
    # These matter only to oneDNN's low-precision kernels, or together with a `fuse_` switch that is on.
    r"|(mkldnn|onednn)_data_type|use_quantizer|force_fp32_output|Scale_\w+|scale_(x|y|out)"
    r"|fuse_(alpha|beta|brelu_threshold)"
    # Ranges that quantisation tools record for int8 engines.
    r"|with_quant_attr|skip_quant|quantization_type|(activation_|weight_)bits|bit_length|support_int8|enable_int8"
    r"|(out|weight|[A-Z]\w*\d)_threshold|(Input|X|weight)_scale"
)
_FUSION = re.compile(r"fused?_\w+")
_COMMON_ALIASES = {"data_format": "data_layout", "keepdim": "keep_dim keepdims"}
_USUAL_RESULT = "Out|Y|Output|Result|out"


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    parameters: list[inspect.Parameter]
    aliases: Mapping[str, str]
    # For each result, in PIR's order, the names that its slot has in a ProgramDesc.
    results: list[list[str]]
    ignored: frozenset[str]
    fixed: Mapping[str, tuple[Any, ...]]
    any_rank: bool

    @functools.cached_property
    def takes_site(self) -> bool:
        return "site" in inspect.signature(self.function).parameters

    def bind(self, operands: Mapping[str | int, list[Value]], attributes: Mapping[str, Any]) -> dict[str, Any]:
        arguments = {}
        accounted: set[str | int] = set(self.ignored)
        for position, parameter in enumerate(self.parameters):
            name = parameter.name
            sources: list[str | int] = [position] if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else []
            sources += self.aliases.get(name, _COMMON_ALIASES.get(name, "")).split()
            sources += [name.title().replace("_", ""), name]
            accounted.update(sources)
            # As in Paddle, a tensor wins over an attribute.
            given = [operands[source] for source in sources if source in operands]
            given += [attributes[source] for source in sources if isinstance(source, str) and source in attributes]
            if given:
                arguments[name] = _convert(given[0], parameter)
            elif parameter.default is parameter.empty:
                raise Unsupported(f"leaving out `{name}`")
        for slot in operands.keys() - accounted:
            raise Unsupported(f"the operand `{slot}`")
        for name, value in attributes.items():
            harmless = _HINTS.fullmatch(name) or (_FUSION.fullmatch(name) and not value)
            if name not in accounted and not harmless and value not in self.fixed.get(name, ()):
                raise Unsupported(f"{name}={value!r}")
        return arguments


LOWERINGS: dict[tuple[Dialect, str], Lowering] = {}


def lowering(
    names: str,
    *,
    aliases: Mapping[str, str] | None = None,
    results: str = _USUAL_RESULT,
    ignored: str = "",
    fixed: Mapping[str, tuple[Any, ...]] | None = None,
    any_rank: bool = False,
) -> Callable[[Function], Function]:
    """Register a lowering for the ops in `names`, each in both formats unless it starts with `desc:` or `pir:`.

    It returns a Value, a list for a result that is a list, or a tuple of those in the order of `results`.
    `ignored` names attributes and slots that cannot change an inference result. `fixed` gives the only values that
    other attributes may have. `any_rank` says that the lowering never asks for its operand's rank.
    """

    def register(function: Function) -> Function:
        parameters = [item for item in inspect.signature(function).parameters.values() if item.name != "site"][1:]
        slots = [result.split("|") for result in results.split()]
        entry = Lowering(function, parameters, aliases or {}, slots, frozenset(ignored.split()), fixed or {}, any_rank)
        for name in names.split():
            only, _, op_type = name.rpartition(":")
            for dialect in typing.get_args(Dialect):
                if only in ("", dialect):
                    assert (dialect, op_type) not in LOWERINGS, f"{name} has two lowerings"
                    LOWERINGS[dialect, op_type] = entry
        return function

    return register


def choose(name: str, value: Any, choices: Mapping[Any, Any]) -> Any:
    """Translate an attribute's value, which must be one of those listed."""
    if value not in choices:
        raise Unsupported(f"{name}={value!r}")
    return choices[value]


def _convert(given: Any, parameter: inspect.Parameter) -> Any:
    """Give an argument the form that its annotation asks for."""
    wanted = parameter.annotation
    if wanted in (DataType, DataType | None):
        return None if given in UNSET else choose(parameter.name, given, DTYPES)
    is_tensors = isinstance(given, list) and bool(given) and isinstance(given[0], Value)
    if not is_tensors:
        return [given] if _wants_sequence(wanted) and isinstance(given, int | float) else given
    if wanted in (list[Value], list[Value] | None):
        return given
    if wanted in (int, float):
        if (array := known(given[0])) is None:
            raise Unsupported(f"a `{parameter.name}` that is computed at run time")
        return wanted(array.item())
    if _wants_sequence(wanted):
        elements = known_integers(given)
        if elements is None or None in elements:
            raise Unsupported(f"a `{parameter.name}` that is computed at run time")
        return elements
    return given[0] if len(given) == 1 else given


def _wants_sequence(annotation: Any) -> bool:
    return typing.get_origin(annotation) is Sequence
