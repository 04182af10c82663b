from .logs.streams import replace as replace
