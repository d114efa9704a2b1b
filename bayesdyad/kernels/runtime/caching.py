"""A disk cache for kernels that is keyed on all the source that their machine code can hold.

numba looks only at the file that defines a function, though it compiles the function's callees into it.
"""

import contextlib
import hashlib
import linecache
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

# 48 bits make a collision negligible, and keep file names well within the limit on Windows.
_DIGEST_CHARACTERS = 12
_FILE_PREFIX = "bayesdyad"
_KERNELS_DIRECTORY = Path(__file__).parents[1]
_KERNEL_IMPORT = re.compile(rb"^\s*from bayesdyad\.kernels([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _read_source(filename: str) -> bytes:
    """Return a file's content as it was at the first call, when its module was imported."""
    try:
        return Path(filename).read_bytes()
    except OSError:  # A notebook's cell exists only in memory.
        return "".join(linecache.getlines(filename)).encode()


@cache
def _find_dependencies(filename: str) -> frozenset[str]:
    """Return the files of `bayesdyad.kernels` that a file imports, directly or not. Their imports are acyclic."""
    candidates = []
    for package, names in _KERNEL_IMPORT.findall(_read_source(filename)):
        path = _KERNELS_DIRECTORY.joinpath(*package.decode().split("."))
        candidates += [path, *(path / name for name in re.findall(r"\w+", names.decode()))]
    direct = {f"{path}.py" for path in candidates if Path(f"{path}.py").is_file()}
    return frozenset(direct.union(*map(_find_dependencies, direct)))


@cache
def compute_fingerprint(filename: str) -> str:
    """Return a hexadecimal digest of a source file and of the kernel modules that it imports."""
    sources = [_read_source(name) for name in (filename, *sorted(_find_dependencies(filename)))]
    return hashlib.sha256(b"\0".join(sources)).hexdigest()[:_DIGEST_CHARACTERS]


class _SourceKeyedCache(FunctionCache):
    """numba's cache, in numba's directory, with the fingerprint in each file's name.

    A new stamp under the old names would not do: numba writes the index before the code, so another process could
    pair the new index with the old code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._fingerprint = compute_fingerprint(function.__code__.co_filename)
        self._module = Path(function.__code__.co_filename).stem
        name = f"{_FILE_PREFIX}-{self._fingerprint}-{self._impl.filename_base}"
        self._cache_file = IndexDataCacheFile(self.cache_path, name, source_stamp=self._fingerprint)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        super().save_overload(signature, compiled)
        # Removing stale files here, after a compilation, costs nothing to a process that finds its kernels cached.
        for path in Path(self.cache_path).glob(f"{_FILE_PREFIX}-*-{self._module}.*.nb[ic]"):
            if path.name.split("-")[1] != self._fingerprint:
                with contextlib.suppress(OSError):  # Another process may hold it, or have removed it.
                    path.unlink()


def create_disk_cache(function: Callable[..., Any]) -> Any:
    """Return the cache for one function's machine code."""
    try:
        return _SourceKeyedCache(function)
    except RuntimeError:  # No directory is writable, so there is nowhere to cache.
        return NullCache()
