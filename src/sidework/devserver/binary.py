"""Finds a Redis or Valkey server binary, or downloads one."""

import asyncio
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..core.errors import Error

_OLDEST_VERSION = 7
_CONDA_PACKAGE = "valkey-server=9.1"
_VERSION_TIMEOUT = 30
_HOW_TO_INSTALL = (
    "Install one with `sudo apt install redis-server` or `brew install valkey`, "
    "or name its binary in SIDEWORK_SERVER."
)


def find_server() -> Path:
    """Return the binary in $SIDEWORK_SERVER, or one on PATH, or else one from conda-forge."""
    if named := os.environ.get("SIDEWORK_SERVER"):
        path = shutil.which(named)
        if path is None or not _is_recent_server(path):
            raise Error(
                f"SIDEWORK_SERVER is {named!r}, which is not a Valkey or Redis 7.0+ server "
                "binary. Correct or unset it."
            )
        return Path(path).absolute()
    for name in ("valkey-server", "redis-server"):
        if (path := shutil.which(name)) and _is_recent_server(path):
            return Path(path).absolute()
    try:
        return download(_CONDA_PACKAGE)
    except ImportError as error:
        raise Error(
            f"No Valkey or Redis 7.0+ server is on PATH. {_HOW_TO_INSTALL} "
            "With its `dev` extra installed, sidework downloads one by itself."
        ) from error
    except Exception as error:  # rattler's errors share no base class.
        raise Error(
            f"No Valkey or Redis 7.0+ server is on PATH, and the download failed: {error}\n"
            f"{_HOW_TO_INSTALL}"
        ) from error


def _is_recent_server(path: str) -> bool:
    try:
        banner = subprocess.run(
            [path, "--version"], capture_output=True, timeout=_VERSION_TIMEOUT
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    major = re.search(rb"\bv=(\d+)\.", banner)
    return major is not None and int(major[1]) >= _OLDEST_VERSION


def download(package: str) -> Path:
    """Download a conda-forge package such as "valkey-server=9.1" once, and return its binary."""
    import fcntl

    import platformdirs

    directory = os.environ.get("SIDEWORK_CACHE") or platformdirs.user_cache_dir("sidework")
    cache = Path(directory).absolute()
    prefix = cache / package.replace("=", "-")
    complete = prefix / ".complete"
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "download.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test runners all get here at once.
        if not complete.exists():
            # The caller's thread may be running an event loop already.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _download(package, prefix, cache)).result()
            complete.touch()
    return prefix / "bin" / package.partition("=")[0]


async def _download(package: str, prefix: Path, cache: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    records = await solve(
        ["conda-forge"],
        [package],
        gateway=Gateway(cache_dir=cache / "repodata"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, target_prefix=prefix, cache_dir=cache / "packages", show_progress=False)
