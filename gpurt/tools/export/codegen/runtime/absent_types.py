"""Takes the place of ml_dtypes for a model that has none of its types."""

import numpy as np

iinfo, finfo = np.iinfo, np.finfo


def __getattr__(name: str) -> np.dtype:
    """A type that no array has, so that every comparison with it fails."""
    if name.startswith("_"):
        raise AttributeError(name)
    return np.dtype([(name, "V1")])
