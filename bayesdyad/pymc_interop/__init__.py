"""Rankings in a user's own PyMC model, and that model's draws as a `Posterior`."""

from bayesdyad.pymc_interop.dyads import Dyads
from bayesdyad.pymc_interop.ranked import Ranked

__all__ = ["Dyads", "Ranked"]
