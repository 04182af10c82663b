"""Integrations with Django, SQLAlchemy and OpenTelemetry.

Each module needs its framework to be installed. The rest of sidework never imports them.
"""
