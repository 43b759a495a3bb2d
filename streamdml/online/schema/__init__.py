"""Schemas: the features that a learner knows, and how its rows are read."""
