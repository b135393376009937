"""The model file. docs/model-file.md specifies it.

Every later release must read the files in tests/model_files. So any change to what is written,
here or in the JSON of a Schema or a Record, takes a new VERSION, and `_restore` then converts the
content of older versions.
"""

from __future__ import annotations

import json
import os
import re
from typing import Any
from zlib import crc32

import numpy as np

from cylogit.atomic import replacing
from cylogit.data.description import read_levels, read_numbers, restore
from cylogit.errors import InputError, ModelFileError
from cylogit.model import Model

VERSION = 1
MAX_BYTES = 256 * 2**20

# Every version opens with these bytes and its number, so that any release can tell what it holds.
_OPENING = b'{"format": "cylogit-model", "version": '
_HEADER = re.compile(re.escape(_OPENING) + rb'([1-9][0-9]{0,8}),(?: "crc32": "([0-9a-f]{8})",)?')
_FIELDS = {"schema", "labels", "needs_offset", "intercept", "coef", "fit"}


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a Model or a Fit, replacing any file at `path` only once the new one is whole."""
    _check_path(path)
    record = model.to_record() if hasattr(model, "to_record") else None
    content = {
        "schema": model.schema.to_json(),
        "labels": model.labels,
        "needs_offset": model.needs_offset,
        "intercept": model.intercept,
        "coef": model.coef.tolist(),
        "fit": None if record is None else record.to_json(),
    }
    lines = [f'"{field}": {json.dumps(value)}' for field, value in content.items()]
    body = ("\n" + ",\n".join(lines) + "\n}\n").encode()
    header = b'%s%d, "crc32": "%s",' % (_OPENING, VERSION, _checksum(body))
    try:
        _check_size(len(header) + len(body))
        _restore(body)
    except ModelFileError as error:
        advice = "" if record is None else " To keep only what scoring needs, save fit.model."
        raise InputError(
            f"the model was not saved, because the file would not load: {error}{advice}"
        ) from None
    with replacing(path) as draft, open(draft, "wb") as file:
        file.writelines((header, body))


def load(path: str | os.PathLike[str]) -> Model:
    """The Model or Fit that `save` wrote. Nothing in the file is ever run as code.

    Raises ModelFileError if the file is truncated, edited, over 256 MiB or from a newer release.
    """
    _check_path(path)
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            _check_size(size)
            start = file.read(128)
            header = _read_header(start)
            body = start[header.end() :] + file.read(size or MAX_BYTES)  # A pipe has size 0.
        _check_size(header.end() + len(body))
        if header[2] != _checksum(body):
            raise ModelFileError(
                "it does not match its checksum, so it is truncated, edited or damaged. Restore "
                "the original, or save the model again."
            )
        return _restore(body)
    except ModelFileError as error:
        raise ModelFileError(f"cannot load {os.fspath(path)!r}: {error}") from None


def _check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be text or a Path, not {type(path).__name__}.")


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
    if int(header[1]) > VERSION:
        raise ModelFileError(
            f"it has format version {int(header[1])}, from a newer release; this one reads up to "
            f"version {VERSION}. Upgrade cylogit."
        )
    return header


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ModelFileError(f"its content is not valid: {fault}.")


def _restore(body: bytes) -> Model:
    """The model in the text after the header. A right checksum is no reason to trust it."""
    try:
        content: dict[str, Any] = json.loads("{" + body.decode())
    except (ValueError, RecursionError) as error:
        raise ModelFileError(f"it is not valid JSON: {error}.") from None
    _require(content.keys() == _FIELDS, f"the fields must be {', '.join(sorted(_FIELDS))}")
    schema, labels = restore(content["schema"]), read_levels(content["labels"])
    coef = np.array(read_numbers(content["coef"]))
    (intercept,) = read_numbers([content["intercept"]])
    _require(len(coef) == schema.n_columns, "coef must have one number for each column")
    _require(len(labels) == 2, "there must be two labels")
    _require(type(content["needs_offset"]) is bool, "needs_offset must be true or false")
    model = Model.from_schema(
        schema, coef, intercept, (labels[0], labels[1]), content["needs_offset"]
    )
    if content["fit"] is None:
        return model
    from cylogit.inference.fit import Fit
    from cylogit.inference.record import Record

    return Fit.from_record(model, Record.from_json(content["fit"], len(coef)))
