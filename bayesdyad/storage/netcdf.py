"""The container: a format name and version, a checksum, the description, and the arrays."""

import hashlib
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayesdyad._files import replacing
from bayesdyad._memory import require_memory
from bayesdyad._typing import Array
from bayesdyad.errors import BayesDyadError, DataError, LimitError, MissingFileError
from bayesdyad.storage.migrations import VERSION

FORMAT = "bayesdyad fit"


class Contents(NamedTuple):
    version: int
    description: Any
    arrays: dict[str, Array]


def _compute_checksum(description: bytes, arrays: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(description)
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name], arrays[name].dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def write(path: str | os.PathLike[str], description: Any, arrays: Mapping[str, Array]) -> None:
    """Write flat, numeric arrays. The description holds their shapes."""
    import h5netcdf  # Slow to import.

    text = json.dumps(description).encode()
    size = len(text) + sum(array.nbytes for array in arrays.values())
    require_memory(size, "Saving the fit", "Free some memory, or fit with fewer draws=.")
    # HDF5 does not survive a write that fails, so it is kept away from the disk.
    image = io.BytesIO()
    with h5netcdf.File(image, "w") as file:
        file.attrs.update(format=FORMAT, format_version=VERSION, sha256=_compute_checksum(text, arrays))
        for name, array in {"description": np.frombuffer(text, np.uint8), **arrays}.items():
            file.dimensions[f"{name}_length"] = len(array)
            file.create_variable(name, (f"{name}_length",), array.dtype, data=array)
    with replacing(path) as temporary:
        temporary.write_bytes(image.getvalue())


def read(path: str | os.PathLike[str]) -> Contents:
    import h5netcdf

    path = Path(path).expanduser()
    if not path.is_file():
        raise MissingFileError(f"{path}: there is no such file.")
    with path.open("rb") as stream:
        is_netcdf = stream.read(4) == b"\x89HDF"
    wrong_format_message = f"{path} is not a fit saved by bayesdyad's Fit.save."
    try:
        if not is_netcdf:
            raise DataError(wrong_format_message)
        with h5netcdf.File(path, "r", phony_dims="access") as file:
            if str(file.attrs.get("format")) != FORMAT:
                raise DataError(wrong_format_message)
            if (version := int(file.attrs["format_version"])) > VERSION:
                raise DataError(
                    f"{path} has format {version}, newer than this bayesdyad's {VERSION}. Upgrade bayesdyad."
                )
            size = sum(
                np.prod(variable.shape, dtype=float) * variable.dtype.itemsize for variable in file.variables.values()
            )
            if size > path.stat().st_size:  # Nothing is compressed, so this is a claim with no data behind it.
                raise LimitError(f"{path} claims {size / 2**30:,.1f} GiB of arrays, more than it holds.")
            require_memory(size, f"Loading {path}", "Free some memory.")
            arrays, checksum = {name: variable[...] for name, variable in file.variables.items()}, file.attrs["sha256"]
        text = arrays.pop("description").tobytes()
        if _compute_checksum(text, arrays) != checksum:
            raise ValueError("its checksum does not match")
        return Contents(version, json.loads(text), arrays)
    except BayesDyadError, MemoryError:
        raise
    except Exception as error:  # HDF5 reports damage through most built-in error types.
        raise DataError(f"{path} is damaged: {error}.") from error
