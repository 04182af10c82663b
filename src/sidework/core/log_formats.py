from .logs.formats import printable as printable
