"""Recognises failures that are caused by a lack of resources in this process."""

import errno
import os

_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN)


def is_shortage(error: BaseException) -> bool:
    """Return whether the error means that descriptors, memory or threads have run out."""
    # TLS and name lookup errors are subclasses of OSError, with unrelated error numbers.
    return type(error) in (OSError, BlockingIOError) and getattr(error, "errno", 0) in _ERRNOS


def check_descriptors() -> None:
    """Raise OSError if no file can be opened."""
    os.close(os.open(os.devnull, os.O_RDONLY))


def has_spare_descriptor() -> bool:
    """Return whether this process can open another file or socket."""
    try:
        check_descriptors()
    except OSError:
        return False
    return True
