"""Why Redis did not store a job, or did not accept a command for a feature."""

from typing import Literal, cast

import msgspec

from ..core.errors import Error, Unavailable

# How the text of a duplicate's rejection starts, before the holder's jid. Outbox markers store
# rejections as text, and release 0.1.0 reads them, so this wording must not change.
DUPLICATE_TEXT = "its unique key is held by the job "

Code = Literal["duplicate", "redis", "batch"]


class Rejection(msgspec.Struct, frozen=True, gc=False):
    """The reason why one entry was not stored.

    - "duplicate": another job holds the unique key, and `detail` is that job's id.
    - "redis": Redis refused the write or could not be reached, and `detail` is the message.
    - "batch": the batch accepts no more members, and `detail` is the message.
    """

    code: Code
    detail: str

    @classmethod
    def from_reply(cls, code: bytes, detail: bytes) -> "Rejection":
        """Decode what a script returned for a rejected entry."""
        return cls(cast(Code, code.decode()), detail.decode(errors="replace"))

    @classmethod
    def from_text(cls, text: str) -> "Rejection":
        """Decode the text that an outbox marker stores."""
        if text.startswith(DUPLICATE_TEXT):
            return cls("duplicate", text.removeprefix(DUPLICATE_TEXT))
        return cls("redis" if text.startswith("Redis") else "batch", text)

    def text(self) -> str:
        """Return the reason in words."""
        return DUPLICATE_TEXT + self.detail if self.code == "duplicate" else self.detail

    def error(self) -> Error | None:
        """Return the error to raise, or None for a duplicate, which is not an error."""
        if self.code == "duplicate":
            return None
        return Unavailable(self.detail) if self.code == "redis" else Error(self.detail)
