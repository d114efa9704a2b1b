"""Table layouts: from a `Sheet` to rankings."""
