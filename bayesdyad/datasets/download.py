"""The download cache."""

import json
import os
import warnings
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd
import pooch

from bayesdyad.errors import DownloadError


def _get_url_and_checksum(name: str) -> tuple[str, str]:
    """Return a file's address and its SHA-256."""
    registry = json.loads((resources.files(__package__) / "registry.json").read_text())
    base_url, files = next((base_url, files) for base_url, files in registry.items() if name in files)
    return base_url + files[name].get("remote", PurePosixPath(name).name), files[name]["sha256"]


def fetch(name: str) -> Path:
    """Return the path of a checked file, downloading it if the cache lacks it."""
    url, checksum = _get_url_and_checksum(name)
    path = Path(os.environ.get("BAYESDYAD_DATA") or pooch.os_cache("bayesdyad")).expanduser() / name
    if path.is_file() and pooch.file_hash(str(path)) == checksum:
        return path
    state = "does not match its checksum" if path.exists() else "is not in the cache"
    try:
        pooch.retrieve(url, f"sha256:{checksum}", path.name, path.parent)
    except (OSError, ValueError) as error:
        raise DownloadError(
            f"{name} {state}, and downloading it failed ({type(error).__name__}). Get {url} (SHA-256 {checksum}) "
            f"and save it as {path}, or set BAYESDYAD_DATA to a folder that holds {name}."
        ) from error
    return path


def fetch_r_object(name: str, attribute: str | None = None) -> Any:
    """Return the object in one of R's ``.rda`` files, or an attribute of it."""
    import rdata

    parsed = rdata.parser.parse_file(fetch(f"{name}.rda"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing constructor|Unknown encoding")
        if attribute is not None:
            return rdata.conversion.convert(parsed.object.value[0].attributes)[attribute]
        value = rdata.conversion.convert(parsed)[name]
    return value.rename(columns=str).reset_index(drop=True) if isinstance(value, pd.DataFrame) else value
