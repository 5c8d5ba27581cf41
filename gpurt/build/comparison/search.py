"""Finds a small set of layers that is enough, when each try costs a load."""

from collections.abc import Callable, Sequence

MOST_TRIES = 60


def small_sufficient_set(layers: Sequence[str], is_enough: Callable[[Sequence[str]], bool]) -> list[str] | None:
    """`layers` has the likeliest first. What it gives has been tried. None means that even all are not enough."""
    answers: dict[frozenset[str], bool] = {}

    def suffices(chosen: Sequence[str]) -> bool:
        key = frozenset(chosen)
        if key not in answers and len(answers) < MOST_TRIES:
            answers[key] = is_enough(chosen)
        return answers.get(key, False)

    if not layers or not suffices(layers):
        return None
    count = 1
    while not suffices(layers[:count]):
        count *= 2
    chosen = list(layers[:count])
    step = len(chosen)
    while step > 1:
        step = (step + 1) // 2
        for start in reversed(range(0, len(chosen), step)):
            if (fewer := chosen[:start] + chosen[start + step :]) and suffices(fewer):
                chosen = fewer
    return chosen
