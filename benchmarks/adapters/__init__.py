"""The code that runs in each system's own environment.

An adapter registers the functions of `jobs` with its system, and gives `producer` those of these that the
system has, each as def or async def: `enqueue(job, argument)`, `aenqueue(job, argument)`,
`enqueue_in(job, argument, seconds)` and `enqueue_many(job, rows)`.

For `wide`, it has `define(job, name, queue, delay)`, which gives a task, and `send(task, args, kwargs)`; and if
the system can, `asend`, `send_all(calls)` and `add_middleware()`.
"""
