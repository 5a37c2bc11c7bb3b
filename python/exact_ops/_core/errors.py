"""The errors that several layers raise."""


class Refusal(Exception):
    """The operands have no result. The caller adds the op's name to the cause."""


class NeedsVariant(Refusal):
    """The operands are of a kind that may have rules of its own."""

    def __init__(self, cause: str, variant: object) -> None:
        super().__init__(cause)
        self.variant = variant


class NotReproducibleError(RuntimeError):
    """An op in `reproducible()` could give other bits on another machine."""
