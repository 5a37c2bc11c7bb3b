"""Runs a user's program, for the commands `run` and `audit`."""
