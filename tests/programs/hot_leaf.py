"""The twin of hot_leaf.c. It prints each part's time by its own clock."""

from itertools import repeat
from time import perf_counter

TEXT = "x" * 12_000


def hot():
    return TEXT.count("y", 0, 1800)


def rare():
    for _ in repeat(None, 50_000):
        TEXT.count("y")


def driver():
    for _ in repeat(None, 1_200_000):
        hot()


start = perf_counter()
driver()
middle = perf_counter()
rare()
print(f"driver {middle - start:.3f} s, rare {perf_counter() - middle:.3f} s")
