"""Batches and chains: groups of jobs whose end starts callbacks or the next stage."""
