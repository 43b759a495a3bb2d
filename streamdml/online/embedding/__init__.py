"""Embeddings: the maps that are learned, each with its step."""
