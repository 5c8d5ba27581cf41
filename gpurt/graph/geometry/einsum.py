"""The axes that an Einsum's equation names, for its shape rule and its launcher alike."""

from gpurt.graph.facts import Operation

_ELLIPSIS = "..."


def _labels(term: str, hidden: list[str]) -> list[str]:
    before, ellipsis, after = term.partition(_ELLIPSIS)
    if not all(letter.isascii() and letter.isalpha() for letter in before + after):
        raise ValueError(f"{term!r} is no term of an equation")
    return [*before, *(hidden if ellipsis else ()), *after]


def einsum_labels(operation: Operation) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each input, and of the output. Axes under an ellipsis are numbered from the right."""
    left, arrow, right = operation.attribute("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    inputs, widest = [], list[str]()
    for term, index in zip(terms, operation.indices, strict=True):
        count = operation.rank(index) - len(term.replace(_ELLIPSIS, ""))
        hidden = [str(number) for number in range(count, 0, -1)]
        inputs.append(_labels(term, hidden))
        widest = max(widest, hidden, key=len)
        if len(inputs[-1]) != operation.rank(index):
            raise ValueError(f"{term!r} does not fit rank {operation.rank(index)}")
    if not arrow:
        right = _ELLIPSIS + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    output = _labels(right, widest)
    if len(set(output)) < len(output) or not set(output) <= set().union(*inputs):
        raise ValueError(f"{right!r} repeats an axis, or names one that no input has")
    return inputs, output
