"""Operands to test with, and the referee. Nothing here knows how the ops work."""
