"""What a job is and how it can end. Nothing here does I/O with Redis."""
