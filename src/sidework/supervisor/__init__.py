"""Runs a pool of worker processes. It imports no user code, so no job can block it."""
