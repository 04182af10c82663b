"""Numbers as people read them."""

_UNITS = (("days", 86400), ("h", 3600), ("min", 60))


def span(seconds: float) -> str:
    """A length of time, roughly."""
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    if seconds >= 0.9995:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return (
        f"{seconds * 1000:.0f} ms" if seconds >= 0.01 or not seconds else f"{seconds * 1000:.2g} ms"
    )


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def clip(text: str, length: int | None = 120) -> str:
    """The text, or so much of it and an ellipsis."""
    return text if length is None or len(text) <= length else text[:length] + "…"
