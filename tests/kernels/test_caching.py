"""The disk cache, in fresh processes on a small copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bayesdyad import kernels
from bayesdyad.kernels.runtime.caching import compute_fingerprint
from bayesdyad.kernels.runtime.jit import log_add

CALLEE = """
from bayesdyad.kernels.runtime.jit import kernel

@kernel
def callee():
    return 1
"""
CALLERS = """
from numba import int64
from bayesdyad.kernels.inner.callee import callee
from bayesdyad.kernels.runtime.jit import c_function, kernel, reducing_kernel

@kernel
def plain():
    return callee()

@reducing_kernel
def reducing():
    return callee()

def _from_c():
    return callee()

from_c = c_function(_from_c, int64())
"""
USERS = """
import numba
from bayesdyad.kernels.inner.callee import callee
from bayesdyad.kernels.runtime.jit import kernel

SCALE = 10

@kernel
def own():
    return SCALE * callee()

@numba.njit(cache=True)
def unrelated():
    return 0
"""
SCRIPT = """
import json
from bayesdyad.kernels.callers import from_c, plain, reducing
from users import own, unrelated

values = [plain(), reducing(), from_c.ctypes(), own()]
unrelated()
hits = {f.__name__: bool(f.stats.cache_hits) for f in (plain, reducing, own, unrelated)}
hits["from_c"] = bool(from_c.cache_hits)
print(json.dumps({"values": values, "cached": sorted(name for name in hits if hits[name])}))
"""
EVERYTHING = ["from_c", "own", "plain", "reducing", "unrelated"]


@pytest.fixture
def tree(tmp_path):
    folder = tmp_path / "bayesdyad/kernels"
    (folder / "inner").mkdir(parents=True)
    (folder / "runtime").mkdir()
    for package in (folder.parent, folder, folder / "inner", folder / "runtime"):
        (package / "__init__.py").touch()
    for name in ("caching.py", "jit.py"):
        shutil.copy(Path(kernels.__file__).parent / "runtime" / name, folder / "runtime")
    (folder / "inner/callee.py").write_text(CALLEE)
    (folder / "callers.py").write_text(CALLERS)
    (tmp_path / "users.py").write_text(USERS)
    return tmp_path


def run(tree, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    # Python's own bytecode goes by size and time, and an installer removes it, so -B writes none.
    command = [sys.executable, "-B", "-c", SCRIPT]
    return json.loads(subprocess.check_output(command, cwd=tree, env=environment | variables))


def replace_unnoticed(path, old, new):
    """Replace a file by one of equal size and time, as an upgrade from a reproducible archive can."""
    before = path.stat()
    text = path.read_text()
    path.unlink()
    path.write_text(text.replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def cache_files(tree):
    return set(tree.rglob("*.nb[ic]"))


def test_unchanged_source_hits_the_cache_whatever_its_time(tree):
    assert run(tree) == {"values": [1, 1, 1, 10], "cached": []}
    for path in (tree / "bayesdyad").rglob("*.py"):
        os.utime(path, (0, 0))
    assert run(tree) == {"values": [1, 1, 1, 10], "cached": EVERYTHING}


def test_an_edit_and_an_upgrade_of_a_callee_take_effect_and_leave_no_stale_files(tree):
    callee = tree / "bayesdyad/kernels/inner/callee.py"
    run(tree)
    count = len(cache_files(tree))

    # numba names its files by line, so moving a function would leave the old ones behind.
    callee.write_text("\n" + CALLEE.replace("return 1", "return 2"))
    assert run(tree) == {"values": [2, 2, 2, 20], "cached": ["unrelated"]}

    replace_unnoticed(callee, "return 2", "return 3")
    assert run(tree) == {"values": [3, 3, 3, 30], "cached": ["unrelated"]}
    assert len(cache_files(tree)) == count


def test_an_edit_of_a_module_that_is_not_imported_keeps_the_cache(tree):
    run(tree)
    (tree / "bayesdyad/kernels/inner/other.py").write_text(CALLEE)
    assert run(tree) == {"values": [1, 1, 1, 10], "cached": EVERYTHING}


def test_a_users_kernel_is_keyed_on_its_own_file_too(tree):
    variables = {"NUMBA_CACHE_DIR": str(tree / "elsewhere")}
    run(tree, **variables)
    before = cache_files(tree / "elsewhere")

    replace_unnoticed(tree / "users.py", "SCALE = 10", "SCALE = 70")
    result = run(tree, **variables)
    assert result["values"] == [1, 1, 1, 70]
    assert {"from_c", "plain", "reducing"} <= set(result["cached"])
    assert len(cache_files(tree)) == len(before) > 0


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME moves the user's cache only on Linux")
def test_everything_runs_where_no_directory_is_writable(tree):
    # A file in a folder's place stops root too, which permissions do not.
    for folder in (tree, tree / "bayesdyad/kernels", tree / "bayesdyad/kernels/inner"):
        (folder / "__pycache__").touch()
    (tree / "users.py").write_text(USERS.replace("cache=True", ""))
    assert run(tree, XDG_CACHE_HOME=str(tree / "__pycache__")) == {"values": [1, 1, 1, 10], "cached": []}
    assert not cache_files(tree)


def test_pytensor_is_given_the_same_fingerprint():
    from bayesdyad.distributions.kernel_op import _compute_kernel_version

    assert _compute_kernel_version(log_add) == int(compute_fingerprint(log_add.py_func.__code__.co_filename), 16)
