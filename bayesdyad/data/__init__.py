"""Rankings: how they are built, checked and written."""

from bayesdyad.data.orderings import Unordered
from bayesdyad.data.rankings import Rankings

__all__ = ["Rankings", "Unordered"]
