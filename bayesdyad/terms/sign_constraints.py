"""A sign given by ``Varying(signs=)`` must hold for the whole utility."""

from collections.abc import Sequence

from bayesdyad.errors import ModelError, show
from bayesdyad.terms.base import Component, Term
from bayesdyad.terms.varying import Varying


def require_signs_hold(terms: Sequence[Term], components: Sequence[tuple[Component, str]]) -> None:
    """Refuse a model in which another term reads a signed feature. Each component comes with its term's stem."""
    owners = {name: term.stem for term in terms if isinstance(term, Varying) for name in term.signs or ()}
    for component, stem in components:
        for name in (*component.features.get("item", ()), *component.features.get("dyad", ())):
            if owners.get(name, stem) != stem:
                raise ModelError(
                    f"signs= fixes the sign of {show(name)}, but the term {show(stem)} also reads that feature and "
                    "could reverse it. Leave the feature out of that term. To let the signed slope depend on a "
                    "context feature, list that in Varying(covariates=)."
                )
