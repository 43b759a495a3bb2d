"""numba loops over plain arrays. Nothing here checks its input, or imports the rest of streamdml.

Notation: `v = a - b`, `M = LᵀL`, `u = Lv`, and `p = ‖u‖²` is a squared distance.
"""
