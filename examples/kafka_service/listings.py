"""Synthetic listings of 200 products: four numbers that describe one, and eight of noise."""

import numpy as np

PRODUCTS = np.random.default_rng(0).normal(size=(200, 4))
random = np.random.default_rng()


def listing(product):
    return np.concatenate([random.normal(PRODUCTS[product], 0.1), random.normal(size=8)])
