"""Optimisers, the Laplace approximation and NUTS, on any `Objective`. Nothing here knows about rankings."""
