"""From a path to bytes and text, within the limits on size."""

import io
import re
import unicodedata
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import chardet
from xopen import xopen

from bayesdyad import limits
from bayesdyad.errors import BayesDyadError, DataError, LimitError, MissingFileError, listing, show
from bayesdyad.io.notes import note

_COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zip")
# Real tables shrink far less than this, so a higher ratio is refused, above the size below.
_MAX_COMPRESSION_RATIO = 400
_RATIO_CHECK_MIN_BYTES = 2**27
_CHUNK_BYTES = 2**22
# Detection is noisy on short Latin names, so the commonest code page gets a prior. On samples of Western names it
# scored at least 0.8 of the best candidate, and on Polish, Czech and Turkish ones at most 0.52.
_ENCODING_PRIORS = {"Windows-1252": 1.5}
ZIP_START = b"PK\x03\x04"


@dataclass(frozen=True)
class File:
    # The suffix that says what is inside: ".csv" for "votes.CSV.gz".
    suffix: str
    content: bytes

    def text(self, encoding: str | None = None) -> str:
        """Decode to Unicode form NFC, with every line ending made a newline."""
        # DOS ends a file with this byte.
        content = self.content.removesuffix(b"\x1a")
        try:
            text = content.decode(encoding or _detect_encoding(content))
        except LookupError as error:
            raise DataError(f"encoding={show(encoding)} is not known.") from error
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise DataError(
                f"Line {line} is not valid {error.encoding} text. If it is another, pass encoding=."
            ) from error
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if "\0" in text:
            line = text.count("\n", 0, text.index("\0")) + 1
            raise DataError(f"Line {line} holds binary data. If the file is text, pass encoding=.")
        return unicodedata.normalize("NFC", text).removeprefix("\ufeff").removesuffix("\x1a")


def _detect_encoding(content: bytes) -> str:
    candidates = chardet.detect_all(
        content, ignore_threshold=True, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(content) + 1
    )
    best = max(candidates, key=lambda guess: guess["confidence"] * _ENCODING_PRIORS.get(str(guess["encoding"]), 1))
    encoding = best["encoding"] or "utf-8"
    if not encoding.lower().startswith(("utf", "ascii")):
        note(f"The text is not Unicode, and is decoded as {encoding}. To override that, pass encoding=.")
    return encoding


def require_size(size: int, packed: int) -> None:
    if size > limits.FILE_BYTES:
        raise LimitError(f"The file holds more than the limit of {limits.FILE_BYTES / 2**30:g} GiB. Split it.")
    if size > max(_RATIO_CHECK_MIN_BYTES, _MAX_COMPRESSION_RATIO * packed):
        raise LimitError(
            f"The file expands to more than {_MAX_COMPRESSION_RATIO} times its size, past the limit. If it is sound, "
            "decompress it first."
        )


def _read_with_size_limit(stream: IO[bytes], compressed: IO[bytes] | None = None) -> bytes:
    """Read a stream to its end, checking its size against how much of `compressed` it has used."""
    parts = []
    size = 0
    while part := stream.read(_CHUNK_BYTES):
        size += len(part)
        require_size(size, size if compressed is None else compressed.tell())
        parts.append(part)
    return b"".join(parts)


def _extract_zip(content: bytes) -> File:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        require_size(sum(member.file_size for member in archive.infolist()), len(content))
        if "[Content_Types].xml" in archive.namelist():
            return File(".xlsx", content)
        names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(__MACOSX|\.DS_Store)", name)]
        if len(names) != 1:
            raise DataError(f"The archive must hold one file, and holds {listing(names)}. Unpack the one to read.")
        return File(Path(names[0]).suffix.lower(), _read_with_size_limit(archive.open(names[0])))


def open_file(path: Path) -> File:
    """Read a file, decompressed whatever its name says."""
    try:
        size = path.stat().st_size
        require_size(size, size)
        with path.open("rb") as stream:
            compressed = io.BytesIO(_read_with_size_limit(stream))
    except FileNotFoundError as error:
        raise MissingFileError("There is no such file.") from error
    except OSError as error:
        raise DataError(f"The file cannot be opened: {error.strerror}.") from error
    try:
        content = _read_with_size_limit(xopen(compressed, "rb", threads=0), compressed)
        if content.startswith(ZIP_START):
            return _extract_zip(content)
    except BayesDyadError, MemoryError:
        raise
    except Exception as error:  # Each of the decompressors has errors of its own.
        raise DataError(f"The compressed file is damaged or cut short: {error}.") from error
    if content.startswith((b"7z\xbc\xaf", b"Rar!")):
        raise DataError("This kind of compression cannot be read. Use gzip, bzip2, xz, Zstandard or zip.")
    if path.suffix.lower() in _COMPRESSED_SUFFIXES:
        path = path.with_suffix("")
    return File(path.suffix.lower(), content)
