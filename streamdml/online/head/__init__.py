"""Heads, which turn a point's neighbours into a prediction, and learn from how that fared."""
