"""Turning what older releases stored into today's form. No other code knows the older forms."""
