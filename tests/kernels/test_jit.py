from bayesdyad.kernels.runtime.jit import kernel


def test_a_kernel_with_nowhere_to_be_cached_still_runs():
    """numba refuses to cache a function without a file, as it does one in a folder that is read-only."""
    assert kernel(eval("lambda x: 2 * x"))(3) == 6
