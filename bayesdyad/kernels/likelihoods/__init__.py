"""The likelihoods of the Plackett-Luce family and its relatives, with their gradients."""
