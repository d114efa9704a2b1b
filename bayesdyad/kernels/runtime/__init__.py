"""Compilation, caching and C calling conventions. Every use of a private API of numba or nutpie is here."""
