"""Submodular set functions, and the Lovász-Bregman divergence between scores and orderings (Iyer & Bilmes 2013).

Items are numbered from 0, and an ordering lists them best first.

Examples
--------
>>> from bayesdyad import lovasz
>>> float(lovasz.divergence([3.0, 1.0, 2.0], [1, 0, 2], lovasz.TopK(1)))
2.0
"""

from bayesdyad.lovasz.divergences import divergence, extension, partial_order_divergence, subgradient
from bayesdyad.lovasz.functions import DCG, Cardinality, Cut, SetFunction, Submodular, TopK

__all__ = [
    "DCG",
    "Cardinality",
    "Cut",
    "SetFunction",
    "Submodular",
    "TopK",
    "divergence",
    "extension",
    "partial_order_divergence",
    "subgradient",
]
