"""One worker: it claims jobs, runs them in its slots, and stores how they ended."""
