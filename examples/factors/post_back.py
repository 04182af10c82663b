"""Posting to a URL that a caller chose. With no allow-list, anyone could aim us at a private host."""

import json
import os
import re
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit, urlunsplit

ALLOWED_HOSTS = set(os.environ.get("ALLOWED_HOSTS", "").lower().replace(",", " ").split())
CONNECTIONS = {"http": HTTPConnection, "https": HTTPSConnection}


def is_allowed(url: str) -> bool:
    """Whether the URL's `host` or `host:port` is on the list, exactly as written."""
    if not re.fullmatch(r"[!-~]+", url):  # printable ASCII, no spaces
        return False
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in CONNECTIONS and parts.netloc.lower() in ALLOWED_HOSTS


def send(url: str, body: object) -> int:
    """POST JSON and return the status. http.client follows no redirect, which could leave the list."""
    parts = urlsplit(url)
    target = urlunsplit(("", "", parts.path or "/", parts.query, ""))
    with closing(CONNECTIONS[parts.scheme](parts.netloc, timeout=10)) as connection:
        connection.request("POST", target, json.dumps(body), {"Content-Type": "application/json"})
        return connection.getresponse().status
