"""What a supervisor and its workers share: messages, memory and signals.

A rolling restart may start workers of another release than their supervisor's, as in a rollback.
So the names in messages are fixed, even where the code uses another word.
"""
