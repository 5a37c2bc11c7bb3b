from collections.abc import Sequence

_Array = tuple[str, int, int]  # the dtype's name, the address, and the step in elements

def evaluate(
    op: str, operands: Sequence[_Array], out: _Array, count: int, own_type: str, /
) -> None: ...
