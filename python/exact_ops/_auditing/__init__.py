"""Finds where a program that runs on torch's own ops is not exact."""
