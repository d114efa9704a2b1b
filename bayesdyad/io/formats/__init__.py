"""File formats: from bytes to a `Sheet`, or to rankings where the format fixes the layout."""
