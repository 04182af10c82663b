"""The only code that knows Redis. It speaks in the verbs of the trade: push, exchange, promote, recover."""
