"""The Mallows and Lovász-Mallows models: normalising constants, marginals and draws."""
