"""Files that a model names itself must lie in its folder."""

import os
from pathlib import Path


def stays_inside(name: str, folder: Path, model: Path | None = None) -> bool:
    """Whether `name` leads to a place in the folder, with all links followed. `model` is the file that names it."""
    if "\0" in name or Path(name).anchor or ".." in Path(name).parts:
        return False
    home = Path(os.path.realpath(folder))
    allowed = [home]
    if model is not None:  # A download cache links each file of a model into one store.
        allowed.append(Path(os.path.realpath(model)).parent)
    for above in home.parents:
        # Hugging Face's has a store for each repository, and one that they share.
        if above.name == "snapshots" and above.parent.name.startswith(("models--", "datasets--", "spaces--")):
            allowed += [above.parent / "blobs", above.parent.parent / "blobs"]
    target = Path(os.path.realpath(folder / name))
    return any(target.is_relative_to(place) for place in allowed)
