"""Factorisations of a latent Gaussian model's posterior precision: dense, sparse direct, or iterative."""

from bayesdyad.inference.factorization.base import Factorization, Factorizer
from bayesdyad.inference.factorization.selection import MAX_SMALL_SIZE, Assembler, Sparsity, select_assembler

__all__ = ["MAX_SMALL_SIZE", "Assembler", "Factorization", "Factorizer", "Sparsity", "select_assembler"]
