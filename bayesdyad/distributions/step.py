"""A step method that moves over permutations."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.blocking import RaveledVars
from pymc.pytensorf import join_nonshared_inputs, make_shared_replacements
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.arraystep import ArrayStepShared
from pymc.step_methods.compound import Competence
from pymc.util import get_value_vars_from_user_vars

from bayesdyad._typing import Array
from bayesdyad.distributions.orderings import OrderingRV
from bayesdyad.errors import ModelError, require_count


class PermutationMetropolis(ArrayStepShared):
    """Metropolis sampling of an unobserved ordering. ``pm.sample`` assigns it by itself.

    Each proposal swaps two items or moves one, usually by a few places. In a top-k ordering, an item may be exchanged
    for one that is not listed.

    Parameters
    ----------
    vars : list of one variable
    proposals : int, optional
        Proposals for each ordering in each step. The default is three for each item.

    Examples
    --------
    >>> import pymc as pm, bayesdyad as bd
    >>> with pm.Model():
    ...     ordering = bd.PlackettLuce("ordering", [1.0, 0.0, -1.0])
    ...     step = bd.PermutationMetropolis([ordering], proposals=20)
    """

    name = "permutation_metropolis"
    default_blocked = False
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"accepted": (np.float64, [])}

    def __init__(
        self,
        vars: Any,
        *,
        proposals: int | None = None,
        model: Any = None,
        rng: Any = None,
        initial_point: Any = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = False,
    ) -> None:
        model = pm.modelcontext(model)
        point = model.initial_point() if initial_point is None else initial_point
        vars = get_value_vars_from_user_vars(vars, model)
        variable = model.values_to_rvs[vars[0]]
        if len(vars) != 1 or not isinstance(variable.owner.op, OrderingRV):
            raise ModelError("PermutationMetropolis samples one ordering variable at a time.")
        self._width = point[vars[0].name].shape[-1]
        self._items = int(variable.owner.inputs[-2].shape[-1].eval(mode="FAST_COMPILE"))
        self._proposals = 3 * self._items if proposals is None else proposals
        require_count("proposals", self._proposals)
        shared = make_shared_replacements(point, vars, model)
        [logp], flat = join_nonshared_inputs(point, [model.logp()], vars, shared)
        self._logp = pm.pytensorf.compile([flat], logp, **(compile_kwargs or {}))
        self._logp.trust_input = True
        super().__init__(vars, shared, blocked=blocked, rng=rng)

    def _propose_ordering(self, listed: Array) -> Array:
        """Return a symmetric proposal: complete the ordering at random, move within it, and cut it back."""
        ordering = listed.tolist()
        if len(listed) < self._items:
            ordering += self.rng.permutation(np.setdiff1d(np.arange(self._items), listed)).tolist()
        start, distance_uniform, move_uniform = self.rng.random(3)
        distance = int(len(ordering) ** (distance_uniform * distance_uniform))  # From 1 to n - 1, and mostly short.
        a = int(start * min(len(listed), len(ordering) - distance))
        b = a + distance
        if move_uniform < 0.05:  # A null move keeps the chain aperiodic, even with two items of equal worth.
            return listed
        if move_uniform < 0.4:
            ordering[a], ordering[b] = ordering[b], ordering[a]
        elif move_uniform < 0.7:
            ordering.insert(b, ordering.pop(a))
        else:
            ordering.insert(a, ordering.pop(b))
        return np.array(ordering[: len(listed)])

    def astep(self, current: Any) -> tuple[Any, list[dict[str, Any]]]:
        flat = current.data.copy()
        logp, accepted, proposed = float(self._logp(flat)), 0, 0
        for row in flat.reshape(-1, self._width) if self._items > 1 else ():
            listed = row[: (row >= 0).sum()]
            for _ in range(self._proposals if len(listed) else 0):
                before = listed.copy()
                listed[:] = self._propose_ordering(before)
                candidate = float(self._logp(flat))
                proposed += 1
                if -self.rng.standard_exponential() < candidate - logp:
                    logp, accepted = candidate, accepted + 1
                else:
                    listed[:] = before
        return RaveledVars(flat, current.point_map_info), [{"accepted": accepted / max(proposed, 1)}]

    @staticmethod
    def competence(var: Any, has_grad: bool = False) -> Any:
        is_ordering = isinstance(getattr(var.owner, "op", None), OrderingRV)
        return Competence.IDEAL if is_ordering else Competence.INCOMPATIBLE


STEP_METHODS.append(PermutationMetropolis)
