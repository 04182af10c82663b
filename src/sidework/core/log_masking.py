from .logs.masking import masked_error as masked_error
