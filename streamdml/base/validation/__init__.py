"""Checks on what users pass: numbers, frames, evidence and options."""
