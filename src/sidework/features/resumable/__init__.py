"""Long jobs that go on where they stopped: checkpoints, loops and steps."""
