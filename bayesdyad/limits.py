"""Sizes past which the package refuses at once, and does not run out of memory or time.

They are read at each use, so a user with a larger machine can raise one: ``bayesdyad.limits.RESULT_BYTES = 2**35``.
"""

# Bytes of memory that the process may hold. None means whatever the machine, or its container, has left.
MEMORY_BYTES: int | None = None
# Bytes in a file to read, after any decompression.
FILE_BYTES = 2**31
# Rows times columns of a table in a file.
CELLS = 500_000_000
ITEMS = 1_000_000
# Items summed over rankings.
ENTRIES = 200_000_000
# Items in one tie, for fitting.
TIE_SIZE = 100
# Items in one question.
QUESTION_ITEMS = 20
# Items or levels in a planned questionnaire, and its options over all versions.
DESIGN_LEVELS = 1_000
DESIGN_ROWS = 200_000
# Levels of a categorical feature.
CATEGORIES = 2_000
# Parameters for which a dense Hessian is formed.
DENSE_PARAMETERS = 10_000
# Slopes and worths of one group, where they are correlated, signed, or shifted by covariates.
JOINT_SLOPES = 100
# Threads in one fit or prediction. None means one for each core that the process may use.
THREADS: int | None = None
# Weights in a network.
NETWORK_WEIGHTS = 5_000_000
# Contexts and items in one map or graph.
EMBEDDED_POINTS = 3_000
# Bytes in one result.
RESULT_BYTES = 2**31
# Bytes in the draws of random effects, drifts, residuals and unreported weights. Past this, a fit is thinned.
GROUP_DRAW_BYTES = 2**29
# Random effects that NUTS samples. More are sampled by HMC with a fixed trajectory length.
NUTS_EFFECTS = 5_000
# Laplace draws of a drift among so many items that each draw takes an iterative solve.
ITERATED_DRAWS = 200
# Ranked entries that the gradients of one run may visit, where default sampling runs again or replaces a Laplace
# approximation that failed its check: about a minute of one core.
SAMPLING_BUDGET = 6_000_000_000
# Items in an exact sum over all orderings. A sum with few distinct increments may take as many steps as this one does.
LATTICE_ITEMS = 20
# Items in the Bethe approximation to that sum.
BETHE_ITEMS = 2_000
# Items in the distribution over score vectors, and the subsets times the terms of its series.
SCORE_ITEMS = 16
SCORE_STEPS = 2**28
