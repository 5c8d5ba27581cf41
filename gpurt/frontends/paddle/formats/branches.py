"""Rebuild the two-way branches of a ProgramDesc.

It spells `if c: a else: b` as a block run on c, a block run on not c, and a select_input for each result. Lowered
one by one, those would be three If nodes or more, with placeholders flowing between them.
"""

from gpurt.frontends.paddle.formats.program import Operation


def join_branches(operations: list[Operation]) -> list[Operation]:
    operations = list(operations)
    index = 0
    while index + 2 < len(operations):
        first, negation, second = operations[index : index + 3]
        if _are_opposite(first, negation, second):
            first.blocks[1] = second.blocks[0]
            operations[index + 2 :] = _absorb_selections(first, operations[index + 3 :])
        index += 1
    return operations


def _are_opposite(first: Operation, negation: Operation, second: Operation) -> bool:
    return (
        (first.type, negation.type, second.type) == ("if", "logical_not", "if")
        and negation.inputs.get("X") == first.inputs[0]
        and negation.outputs.get("Out") == second.inputs[0]
        and first.inputs[0][0] not in first.writes()
    )


def _absorb_selections(branch: Operation, following: list[Operation]) -> list[Operation]:
    """Make results of the selections on the branch's condition, and return the ops that remain."""
    remaining = []
    mask = None
    # A selection moves up to the branch, so it must not pass an op that touches its variables.
    written: set[str] = set()
    read: set[str] = set()
    for operation in following:
        if operation.type == "select_input" and mask is not None and operation.inputs["Mask"] == mask:
            choices, result = operation.inputs["X"], operation.outputs["Out"]
            results = {name for names in branch.outputs.values() for name in names}
            if len(choices) == 2 and (written | results).isdisjoint(choices + result) and read.isdisjoint(result):
                branch.blocks[0].results.append(choices[1])
                branch.blocks[1].results.append(choices[0])
                branch.outputs[len(branch.outputs)] = result
                continue
        if mask is not None and mask[0] in operation.writes():
            mask = None
        condition = branch.inputs[0]
        if operation.type == "cast" and operation.inputs.get("X") == condition and condition[0] not in written:
            mask = operation.outputs["Out"]
        written.update(operation.writes())
        read.update(operation.reads())
        remaining.append(operation)
    return remaining
