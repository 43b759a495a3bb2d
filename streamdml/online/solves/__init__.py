"""Periodic batch solves, whose results challenge the map that is served."""
