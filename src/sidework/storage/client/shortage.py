"""Failures that come from this process having run out of something, and not from the server."""

import errno
import os

_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN)


def is_shortage(error: BaseException) -> bool:
    """Whether descriptors, memory or threads have run out."""
    # Errors of TLS and of name lookup are subclasses, and have numbers of their own.
    return type(error) in (OSError, BlockingIOError) and getattr(error, "errno", 0) in _ERRNOS


def check_descriptors() -> None:
    """Raise OSError if no file can be opened."""
    os.close(os.open(os.devnull, os.O_RDONLY))


def has_spare_descriptor() -> bool:
    try:
        check_descriptors()
    except OSError:
        return False
    return True
