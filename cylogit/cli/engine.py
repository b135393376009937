"""DuckDB, confined to the files of one job."""

from __future__ import annotations

import glob
from collections.abc import Iterable
from typing import TypeAlias

import duckdb

Database: TypeAlias = duckdb.DuckDBPyConnection

COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}


def literal(text: str) -> str:
    """Text as an SQL string. Binding it as a parameter would make DuckDB import pandas."""
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    """A column's name in SQL."""
    return '"' + name.replace('"', '""') + '"'


def file_literal(path: str) -> str:
    """An absolute path as an SQL string that DuckDB will not expand as a pattern."""
    return literal(glob.escape(path))


def connect(paths: Iterable[str], threads: int) -> Database:
    """A database that can open these absolute paths, and no other file, extension or address."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "arrow_lossless_conversion": True,
            "preserve_insertion_order": True,
            "temp_directory": "",
            "threads": threads,
            # Both of these would hold more of a longer file in memory.
            "enable_external_file_cache": False,
            "read_ahead_depth": 0,
        }
    )
    allowed = ", ".join({quote(path) for path in paths for quote in (literal, file_literal)})
    connection.execute(
        f"SET allowed_paths = [{allowed}]; SET enable_external_access = false; "
        "SET GLOBAL TimeZone = 'UTC'"
    )
    return connection


def cursor(database: Database) -> Database:
    """A connection for one query. DuckDB's own progress bar would draw on standard output."""
    return database.cursor().execute("SET enable_progress_bar = false")
