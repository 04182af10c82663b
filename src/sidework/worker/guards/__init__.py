"""Keeps a job from damaging what it shares with its worker and the other jobs."""
