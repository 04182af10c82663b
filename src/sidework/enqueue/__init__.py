"""The path from a call of a job to its payload in Redis.

Read it in this order: `template` (a job with its options), `call` (with its arguments too),
`producer` (which stores it) and `handle` (which the caller gets back). `bulk` is the same path
for many jobs at once, and `outgoing` is what middleware sees.
"""
