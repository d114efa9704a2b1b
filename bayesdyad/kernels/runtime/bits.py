"""Counts of zero bits, as single instructions. numba has no public name for them."""

from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

__all__ = ["leading_zeros", "trailing_zeros"]
