"""Posts to a URL that a caller chose.

Only allowed hosts are accepted. Otherwise, anyone could make the workers call a private host.
"""

import json
import os
import re
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit, urlunsplit

ALLOWED_HOSTS = set(os.environ.get("ALLOWED_HOSTS", "").lower().replace(",", " ").split())
CONNECTIONS = {"http": HTTPConnection, "https": HTTPSConnection}


def is_allowed(url: str) -> bool:
    """Return whether the URL's `host` or `host:port` is in ALLOWED_HOSTS, exactly as written."""
    if not re.fullmatch(r"[!-~]+", url):  # printable ASCII, no spaces
        return False
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in CONNECTIONS and parts.netloc.lower() in ALLOWED_HOSTS


def send(url: str, body: object) -> int:
    """POST JSON, and return the response's status.

    http.client does not follow redirects, which could lead to a host that is not allowed.
    """
    parts = urlsplit(url)
    target = urlunsplit(("", "", parts.path or "/", parts.query, ""))
    with closing(CONNECTIONS[parts.scheme](parts.netloc, timeout=10)) as connection:
        connection.request("POST", target, json.dumps(body), {"Content-Type": "application/json"})
        return connection.getresponse().status
