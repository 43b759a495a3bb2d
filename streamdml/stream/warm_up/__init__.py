"""Compiling loops before they are needed, by running them on a few made-up rows."""
