"""A survey as lines for a terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from gpurt.tools.inspection.layers import RUNNERS, Layer
from gpurt.tools.inspection.survey import Survey

_NAMES_SHOWN = 3


def summary(found: Survey) -> Iterator[str]:
    yield found.source + (f", written by {found.producer!r}" if found.producer else "")
    if found.problem is not None:
        yield f"It does not load. {found.problem}"
    for title, ports in (("Inputs", found.inputs), ("Outputs", found.outputs)):
        yield from ("", f"{title}:", *(f"  {spec}" for spec in ports))
    yield from ("", "Weights:" if found.weights else "No weights.")
    for dtype, each in found.weights.items():
        yield f"  {dtype}: {each.tensors:,} tensors, {each.elements:,} elements, {each.bytes / 1e6:,.2f} MB"
    yield from ("", f"Ops ({sum(found.ops.values()):,}):", f"  {_counted(found.ops)}")
    if found.problem is not None:
        return
    yield ""
    yield f"On {found.device}, with the {found.backend} backend in {found.precision}, once optimised:"
    groups: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    reasons: dict[tuple[str, str], list[Layer]] = defaultdict(list)
    for layer in found.layers:
        if layer.runner != "port":
            groups[_runner(layer), layer.precision * (layer.runner != "sizes")][layer.op] += 1
        if layer.reason:
            reasons[layer.op, layer.reason].append(layer)
    for (runner, precision), ops in sorted(groups.items()):
        yield f"  {runner}{', ' * bool(precision)}{precision}: {_counted(ops)}"
    yield from ("", "Fallbacks:" if reasons else "No fallbacks.")
    for (op, reason), layers in reasons.items():
        yield f"  {_named(op, [layer.name for layer in layers])}: {reason}"
    unfused: dict[tuple[str, str], list[str]] = defaultdict(list)
    for left in found.unfused:
        unfused[left.kind, left.reason].append(left.name)
    yield from ("", "Left unfused:") if unfused else ()
    for (kind, reason), names in unfused.items():
        yield f"  {_named(kind, names)}: {reason}"


def _named(kind: str, names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"{len(names)} x {kind} ({', '.join(map(repr, names[:_NAMES_SHOWN]))}{more})"


def listing(found: Survey) -> Iterator[str]:
    yield from ("", "Layers:")
    for layer in found.layers:
        yield f"  {layer.op:<22} {_runner(layer):<22} {layer.precision:<8} {layer.name!r}"


def launches(found: Survey) -> Iterator[str]:
    if (total := found.summary) is None:
        return
    yield from ("", f"Launches. Times are modelled, not measured: the roofline at the {total.gpu}'s published peaks.")
    yield "      blocks filled  waves       MB     MFLOP registers spills  modelled us  kernel: ops"
    for number, each in enumerate(found.launches, 1):
        yield (
            f"{number:4} {each.blocks:7} {each.filled:6.0%} {each.waves:6.2f} {each.bytes / 1e6:8.2f} "
            f"{each.flops / 1e6:9.1f} {each.registers:9} {each.spill_bytes:6} {each.modelled_us:12.2f}  "
            f"{each.kernel}: {each.label}"
        )
    yield ""
    yield (
        f"{total.launches} launches, {total.under_half} on under half of the {total.multiprocessors} SMs, "
        f"{total.spilling} with spills. Modelled time: {total.modelled_us:,.1f} us, without the cost of launching."
    )
    if total.unlisted_segments:
        yield f"{total.unlisted_segments} more segment(s) are left out: the data decides their sizes, or if they run."


def passes(found: Survey) -> Iterator[str]:
    if found.passes:
        yield from ("", "Passes:")
    for each in found.passes:
        changes = {"removed": each.removed, "added": each.added, "changed": each.changed}
        told = "; ".join(f"{verb} {_counted(counts)}" for verb, counts in changes.items() if counts)
        yield f"  {each.name:<23} {each.milliseconds:7.1f} ms  {told}".rstrip()
    if found.dump:
        yield from ("", "Graph:", *(f"  {line}" for line in found.dump))


def _runner(layer: Layer) -> str:
    return RUNNERS[layer.runner] + ("" if layer.engine is None else f" engine {layer.engine}")


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in Counter(counts).most_common())
