"""The specification that `Model` would build on the whole of the data, from a summary of its partitions."""

from bayesdyad.distributed.contexts import Contexts
from bayesdyad.distributed.summary import Summary
from bayesdyad.errors import DataError, ModelError, listing, show
from bayesdyad.families import Family
from bayesdyad.model.specification import Specification
from bayesdyad.priors.blocks import CONTEXT
from bayesdyad.terms import Needs, Utility

_SINGLE_MACHINE_HINT = "Fit it on one machine, with Model."


def list_requirements(utility: Utility) -> Needs:
    """Return what the terms ask of the partitions. A term that needs them all at once is refused before any pass."""
    if not isinstance(utility, Utility):
        raise ModelError(f"The utility must be an object such as Items() + Linear(), not {show(utility)}.")
    total = Needs()
    for term in utility.terms:
        needs = term.needs()
        if needs is None:
            raise ModelError(
                f"{term!r} cannot be fitted to partitioned data, as it is built from all the rankings at once. "
                f"{_SINGLE_MACHINE_HINT}"
            )
        if taken := set(total.derived) & set(needs.derived):
            raise ModelError(f"The name {listing(taken)} is taken. Give a term another with name=.")
        total = Needs((*total.groups, *needs.groups), {**total.derived, **needs.derived})
    return total


def build_specification(
    summary: Summary, contexts: Contexts | None, utility: Utility, family: Family | None
) -> Specification:
    if not summary.comparisons.coverage.any():
        raise DataError("No ranking has both some weight and two items to compare, so there is nothing to fit.")
    specification = Specification.build(summary.excerpt(contexts), utility, family)
    for component, name in zip(specification.components, specification.term_names, strict=True):
        if not component.is_linear:
            raise ModelError(
                f"The term {show(name)} cannot be fitted to partitioned data, as it is not linear in its parameters. "
                f"{_SINGLE_MACHINE_HINT}"
            )
    if CONTEXT in specification.inputs.id_kinds:
        raise ModelError(
            "For partitioned data, a term with parameters for each context needs a group. Name the contexts' column "
            "in groups= too, and pass that name as by=."
        )
    return specification
