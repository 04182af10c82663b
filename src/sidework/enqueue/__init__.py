"""The path from a call of a job to its payload in Redis."""
