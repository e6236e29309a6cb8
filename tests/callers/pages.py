"""Page-aligned memory whose pages tell which seed filled them."""

import mmap

import numpy as np

COUNT, SIZE = 64, 16384


def filled(seed):
    pages = np.frombuffer(mmap.mmap(-1, COUNT * SIZE), "uint8").reshape(COUNT, SIZE)
    pages[:] = np.random.default_rng(seed).integers(256, size=pages.shape, dtype="uint8")
    return pages


def mixed(seed, at, other_seed, taken):
    """What filled(seed) holds once the pages `taken` of another have been put `at` its own."""
    pages = filled(seed)
    pages[at] = filled(other_seed)[taken]
    return pages.tobytes()
