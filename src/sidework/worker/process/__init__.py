"""A worker process, as a supervisor starts it: `python -m sidework.worker.process FD...`.

The process acts on no signal itself. Python writes each signal's number to a pipe, even while a
job holds the GIL. The supervisor reads that pipe, and sends back a command.
"""
