"""Arguments, results and other values, to JSON and back by their annotations."""
