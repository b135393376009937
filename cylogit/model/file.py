"""The model file: a model's description as JSON, under a header with its version and checksum."""

from __future__ import annotations

import json
import os
import re
from zlib import crc32

import numpy as np

from cylogit.errors import InputError, ModelFileError
from cylogit.model.description import Description, check_version

MAX_BYTES = 256 * 2**20

# Every version opens with these bytes and its number, so that any release can tell what it holds.
_OPENING = b'{"format": "cylogit-model", "version": '
_HEADER = re.compile(re.escape(_OPENING) + rb'([1-9][0-9]{0,8}),(?: "crc32": "([0-9a-f]{8})",)?')


def check_path(path: object) -> None:
    """Refuse anything but text or a Path. `open` would take a number for a file descriptor."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be text or a Path, not {type(path).__name__}.")


def encode(description: Description) -> bytes:
    """The content of the file."""
    lines = [
        f'"{field}": {json.dumps(value, default=np.ndarray.tolist)}'
        for field, value in description.items()
        if field != "version"
    ]
    body = ("\n" + ",\n".join(lines) + "\n}\n").encode()
    return b'%s%d, "crc32": "%s",%s' % (_OPENING, description["version"], _checksum(body), body)


def decode(content: bytes) -> Description:
    """The description in a file's content, as yet unchecked."""
    _check_size(len(content))
    header = _read_header(content)
    body = content[header.end() :]
    if header[2] != _checksum(body):
        raise ModelFileError(
            "it does not match its checksum, so it is truncated, edited or damaged. Restore "
            "the original, or save the model again."
        )
    try:
        fields: Description = json.loads("{" + body.decode())
    except (ValueError, RecursionError) as error:
        raise ModelFileError(f"it is not valid JSON: {error}.") from None
    if "version" in fields:
        raise ModelFileError("it states its version twice.")
    return {"version": int(header[1]), **fields}


def read(path: str | os.PathLike[str]) -> bytes:
    """A file's content. One that is too large, or no model file, is refused unread."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        _check_size(size)
        start = file.read(128)
        _read_header(start)
        return start + file.read(size or MAX_BYTES)  # A pipe has size 0.


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ModelFileError(f"it is too large; the limit is {MAX_BYTES // 2**20} MiB.")


def _checksum(body: bytes) -> bytes:
    """Line breaks do not count, since version control may rewrite them."""
    return b"%08x" % crc32(body.replace(b"\r", b"").replace(b"\n", b""))


def _read_header(start: bytes) -> re.Match[bytes]:
    header = _HEADER.match(start)
    if header is None:
        raise ModelFileError(
            "it is not a cylogit model file, or it was truncated, edited or reformatted. Give a "
            "file just as save() wrote it."
        )
    check_version(int(header[1]))
    return header
