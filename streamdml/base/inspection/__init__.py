"""Inspection of a metric: feature importances and plots."""
