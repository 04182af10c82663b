"""The Redis client: URLs, connections, drivers and topologies.

A driver runs a plan. It sends each command over a connection, to the node that the topology names.
"""
