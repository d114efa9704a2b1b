"""The terms of a utility, with their gradients."""
