"""Keeps a pool of worker processes. It imports no user code, so no job can hold it up."""
