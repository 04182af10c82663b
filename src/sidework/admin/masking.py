"""The masking of secrets, which the worker's log shares."""

from ..core.masking import MASK, Secrets, before_secrets, is_secret, mask_labelled

__all__ = ["MASK", "Secrets", "before_secrets", "is_secret", "mask_labelled"]
