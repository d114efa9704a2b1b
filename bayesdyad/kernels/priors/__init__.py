"""Priors as stages of a C function."""
