"""Bayesian analysis of rankings.

A model is a utility times a ranking family: ``Rankings -> Model(terms, family) -> Fit -> predictions``.

Examples
--------
>>> import bayesdyad as bd
>>> data = bd.Rankings.from_orderings([["a", "b", "c"], ["b", "a", "c"], ["a", "c", "b"], ["c", "a", "b"]])
>>> bd.Model(data, bd.Items()).fit("laplace", random_seed=0).predict()
item     a  b  c
context
all      1  2  3
"""

# Each name is imported on first use, so that `import bayesdyad` does not wait for PyMC.
import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
