"""Likelihoods, derivatives and marginals, in numpy and numba alone.

Rankings are ragged. Ranking ``r`` is the entries ``offsets[r]:offsets[r + 1]``, best first, and ``links`` says how
each entry stands to the one before it (see `layout`). Every likelihood kernel has the same signature::

    kernel(utility, offsets, links, weights, log_delta) -> logp, gradient, delta_gradient

``logp`` has one unweighted value for each ranking. The two gradients are those of ``weights @ logp``: with respect to
each entry's utility, and to ``log_delta[k]``, the log prevalence of ties of size ``k``, ranking by ranking.
"""
