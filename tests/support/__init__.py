"""The helpers that most tests import. The shared fixtures are in tests/conftest.py."""

from tests.support.keys import leftovers
from tests.support.project import Command, Project
from tests.support.proxy import Proxy
from tests.support.servers import connect
from tests.support.waiting import wait_until

__all__ = ["Command", "Project", "Proxy", "connect", "leftovers", "wait_until"]
