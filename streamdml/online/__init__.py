"""Learners that take their evidence one piece at a time."""
