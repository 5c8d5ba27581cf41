"""What exporters call their files. Names only suggest where to look: content decides the format."""

from collections.abc import Collection, Iterable
from pathlib import PurePath, PurePosixPath

from gpurt.support.errors import Error

# In order of preference, for a model that was saved in several formats under one prefix.
MODEL_SUFFIXES = (".json", ".pdmodel", ".onnx")
_USUAL_STEMS = ("inference", "model", "__model__")


def is_model_name(name: str) -> bool:
    return name.lower().endswith(MODEL_SUFFIXES) or name.lower() in ("__model__", "model")


def suffix_of(path: PurePath) -> str:
    return path.suffix.lower()


def match_name(name: str, present: Collection[str]) -> str | None:
    """The name itself if it is present, or else the one that differs from it only in letter case."""
    alike = [other for other in present if other.lower() == name.lower()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def parameter_names(program: PurePath) -> list[str]:
    """Where the combined parameters of a Paddle program may be, beside it."""
    if program.suffix:
        return [f"{program.stem}.pdiparams"]
    return [f"{program.name}.pdiparams", "__params__", "params"]


def choose_model(models: list[PurePosixPath], label: str) -> PurePosixPath:
    """The model that a folder stands for, given those in it."""
    order = {suffix: index for index, suffix in enumerate(MODEL_SUFFIXES)}
    by_prefix: dict[PurePosixPath, PurePosixPath] = {}
    for model in sorted(models, key=lambda model: order.get(suffix_of(model), len(order))):
        by_prefix.setdefault(model.with_suffix(""), model)
    # paddle.jit.save writes `forward` as layer.json, and a function `infer` as layer.infer.json.
    choices = [
        model
        for prefix, model in by_prefix.items()
        if suffix_of(model) == ".onnx" or not prefix.suffix or prefix.with_suffix("") not in by_prefix
    ]
    usual = [model for model in choices if model.stem.lower() in _USUAL_STEMS] or choices
    nearest = [model for model in usual if len(model.parts) == 1] or usual
    if len(nearest) > 1:
        raise Error(f"{label}: expected one model, found {listing(map(str, choices))}. Name the file that you want.")
    return nearest[0]


def listing(names: Iterable[str], limit: int = 12) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - limit} more" if len(ordered) > limit else ""
    return ", ".join(ordered[:limit]) + more if ordered else "nothing"
