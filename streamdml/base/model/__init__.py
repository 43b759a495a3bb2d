"""The `Model` protocol, and the values that pass through it. None of it is public."""
