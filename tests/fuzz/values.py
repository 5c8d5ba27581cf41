"""The numbers that fill a tensor, from tame to hostile."""

import numpy as np

# Half of all are tame, as one hostile input would otherwise swamp most graphs.
MOODS = ("tame", "tame", "tame", "large", "offset", "special")


def draw_values(random, shape, dtype, mood):
    """`random` is NumPy's generator. The mood "edges" is for single ops: in a chain, such numbers only overflow."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.6)
    draw = _integers if dtype.kind in "iu" else _floats
    with np.errstate(all="ignore"):
        return np.asarray(draw(random, shape, dtype, mood)).astype(dtype)


def _sprinkled(random, values, choices, share):
    return np.where(random.random(np.shape(values)) < share, random.choice(choices, np.shape(values)), values)


def _integers(random, shape, dtype, mood):
    limits = np.iinfo(dtype)
    if mood in ("large", "offset"):
        return random.integers(0, min(limits.max, 8192), shape)
    values = np.asarray(random.integers(max(limits.min, -9), 10, shape)).astype(dtype)
    if mood == "tame":
        return values
    edges = [limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 2 + 2, limits.max // 3, 0]
    return _sprinkled(random, values, np.array(edges, dtype), 0.3) if mood == "edges" else values


def _floats(random, shape, dtype, mood):
    values, limits = random.standard_normal(shape), np.finfo(dtype)
    match mood:
        case "large":
            return values * random.choice([10, 100, 1000])
        case "offset":
            return values + random.choice([-100, 30, 100, 300])
        case "special":
            return _sprinkled(random, values, [np.nan, np.inf, -np.inf], 1.5 / max(np.size(values), 4))
        case "edges":
            sizes = [0, 0.5, 1, 1.5, 2.5, 20, 90, 1e4, np.inf, np.nan, *map(float, (limits.max, limits.tiny))]
            return _sprinkled(random, values, [*sizes, *(-size for size in sizes)], 0.5)
    return values
