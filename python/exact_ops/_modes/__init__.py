"""Torch function modes: what torch calls our ops, and the mode that reroutes them."""
