"""Regression from comparable rows, under a metric that is learned for it."""
