"""Calls that workers enqueue on a schedule."""
