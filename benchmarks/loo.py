"""Time and peak memory of `Fit.loo` on 50,000 rankings and 4,000 draws.

python benchmarks/loo.py
"""

import resource
import sys
import time

import bayesdyad as bd

data = bd.datasets.simulate(50_000, 20, size=5, n_context_features=2, random_seed=0).data
fit = bd.Model(data, bd.Bilinear()).fit("laplace", random_seed=0, progressbar=False)
start = time.perf_counter()
print(fit.loo())
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
print(f"{time.perf_counter() - start:.0f} s, peak {peak:.2f} GB")
