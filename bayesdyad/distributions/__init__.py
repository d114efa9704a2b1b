"""PyMC distributions over rankings, the PyTensor Ops beneath them, and a step method for permutations."""

from bayesdyad.distributions.davidson_luce import DavidsonLuce
from bayesdyad.distributions.jax_loading import load_jax_on_demand
from bayesdyad.distributions.lovasz_mallows import ConditionalLovaszMallows, LovaszMallows
from bayesdyad.distributions.lovasz_scores import LovaszMallowsScores
from bayesdyad.distributions.mallows import GeneralizedMallows, Mallows
from bayesdyad.distributions.nested_logit import NestedLogit
from bayesdyad.distributions.neural import NeuralPlackettLuce
from bayesdyad.distributions.plackett_luce import BilinearPlackettLuce, PlackettLuce
from bayesdyad.distributions.step import PermutationMetropolis
from bayesdyad.distributions.thurstone import Thurstone

__all__ = [
    "BilinearPlackettLuce",
    "ConditionalLovaszMallows",
    "DavidsonLuce",
    "GeneralizedMallows",
    "LovaszMallows",
    "LovaszMallowsScores",
    "Mallows",
    "NestedLogit",
    "NeuralPlackettLuce",
    "PermutationMetropolis",
    "PlackettLuce",
    "Thurstone",
]

load_jax_on_demand()
