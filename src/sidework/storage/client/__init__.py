"""The Redis client: URLs, connections, drivers and topologies."""
