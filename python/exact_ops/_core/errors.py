"""The errors that several layers raise."""


class Refusal(Exception):
    """The operands have no result. The caller adds the op's name to the cause."""


class NotReproducibleError(RuntimeError):
    """An op in `reproducible()` could give other bits on another machine."""
