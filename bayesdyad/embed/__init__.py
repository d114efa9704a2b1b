"""Maps of contexts and items in which near means preferred: chapter 5 of Schäfer (2018)."""

from bayesdyad.embed.maps import Embedding, dymds, unfold
from bayesdyad.embed.smacof import smacof

__all__ = ["Embedding", "dymds", "smacof", "unfold"]
