"""The definitions that all other layers share: jobs, options, payloads, runs and errors.

Nothing here talks to Redis.
"""
