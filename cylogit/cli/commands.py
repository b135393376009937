"""The commands, their flags, and how they end."""
# ruff: noqa: B008

import codecs
import ctypes
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Literal

import typer
from typer import Argument, Option

import cylogit
from cylogit._core import default_threads
from cylogit.cli.layout import Dialect
from cylogit.cli.messages import with_flags
from cylogit.cli.paths import expand, open_output, refuse_overwriting
from cylogit.errors import CylogitError, InputError

# The values of M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX, by their numbers in malloc.h.
_HEAP = {-1: 1 << 27, -3: 1 << 24, -8: 1}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _flag(panel: str, default: Any, metavar: str, text: str, *names: str, **more: Any) -> Any:
    more["metavar"] = metavar or None
    return Option(default, *names, help=text, rich_help_panel=panel, **more)


_csv, _columns, _method, _output, _running = (
    partial(_flag, panel) for panel in ("CSV files", "Columns", "Method", "Output", "Running")
)
Texts = list[str] | None
MODEL = Argument(metavar="MODEL", help="A saved model.")
DATA = Argument(metavar="DATA", help="Files, folders, quoted globs, or - for standard input.")
DELIMITER = _csv(None, "CHAR", "What separates fields. By default: , ; | tab or spaces.")
DECIMAL = _csv(None, ".|,", "The decimal mark, if the first rows leave it in doubt.")
ENCODING = _csv("utf-8", "NAME", "Such as cp1252 or utf-16.", "--encoding")
SKIP = _csv(None, "N", "Lines above the header, if it is not found.", min=0, max=900)
NA = _csv(None, "TEXT", "What means missing, instead of NA, NULL and the like. Repeatable.")
QUOTE = _csv(None, "CHAR", """'"' to trust every quote, or '' if none encloses a field.""")
ROW_NAMES = _csv(False, "", "Rows start with a name that the header lacks.", "--row-names")
THREADS = _running(None, "N", "The most threads to use.", min=1, max=4096)
PROGRESS = _running(None, "", "By default, shown on a terminal after two seconds.")


def _dialect(flags: dict[str, Any]) -> Dialect:
    """What a command's flags say about CSV files."""
    delimiter, decimal, encoding, skip, na, quote, row_names = (flags[f] for f in Dialect._fields)
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if delimiter is not None and not re.fullmatch(r'[^"\r\n\x80-\U0010ffff]', delimiter):
        raise InputError(f"--delimiter must be one ASCII character or 'tab', not {delimiter!r}.")
    try:
        "".encode(codecs.lookup(encoding).name)
    except (LookupError, ValueError):
        raise InputError(f"{encoding!r} is not an encoding. Try cp1252 or utf-16.") from None
    for word in na or ():
        if word != word.encode(errors="ignore").decode():
            raise InputError(f"--na {word!r} is not valid text. Type it in your locale's encoding.")
    missing = tuple(map(str.strip, na)) if na else None
    return Dialect(delimiter, decimal, encoding, skip, missing, quote, row_names)


def _set_up_polars(threads: int | None) -> None:
    """polars reads its settings when first imported, so the commands import it after this."""
    for setting in ("POLARS_MAX_THREADS", "POLARS_ROW_GROUP_PREFETCH_SIZE"):
        os.environ[setting] = str(threads or default_threads())
    os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"  # Or it panics at +05:30.
    with suppress(AttributeError):  # glibc would map, zero and give back memory for each block.
        for option, size in _HEAP.items():
            ctypes.CDLL(None).mallopt(option, size)


def _say(kind: str, message: object) -> None:
    """One line on standard error, on which no control character from a file can act."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(message))
    print(f"{kind}: {text}", file=sys.stderr)


@contextmanager
def _reported() -> Iterator[None]:
    """End a job that fails, or is told to stop, tidily and with at most one message."""
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) == signal.SIG_DFL:
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            yield
        sys.stdout.flush()
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except (CylogitError, OSError, MemoryError) as error:
        message = with_flags(error)
        if isinstance(error, MemoryError):
            message = "out of memory. For a fit, try --stream."
        elif isinstance(error, OSError) and error.strerror:
            message = f"{error.filename or 'the output'}: {error.strerror}."
        _say("error", message)
        sys.exit(1)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"cylogit {cylogit.__version__}")
        raise typer.Exit


@app.callback()
def introduce(
    version: bool = Option(False, "--version", help="Show the version.", callback=_version),
) -> None:
    """Logistic regression on CSV, Parquet, Arrow and JSON Lines files."""


@app.command(epilog='Example: cylogit fit births.csv -f "low ~ age + C(race)" -o model.json')
def fit(
    data: list[str] = DATA,
    formula: str = Option(..., "--formula", "-f", help='As in "y ~ a + C(b)". Run as Python.'),
    output: str | None = _output(None, "MODEL", "Save the model as JSON.", "--output", "-o"),
    level: float = _output(0.95, "P", "The confidence level of the odds ratios."),
    family: str = _columns(
        "binomial", "NAME", "Or multinomial or ordinal, for several classes.", "--family"
    ),
    classes: Texts = _columns(None, "LABELS", "The outcome's classes in order, as low,mid,high."),
    positive: str | None = _columns(None, "LABEL", "The outcome's label that is the event."),
    categorical: Texts = _columns(None, "COLUMNS", "Factors, even if they hold numbers."),
    numeric: Texts = _columns(None, "COLUMNS", "Numbers, even if written like 007."),
    reference: Texts = _columns(None, "COLUMN=LEVEL", "A factor's reference. Repeatable."),
    trials: str | None = _columns(None, "COLUMN", "Trials, if the outcome counts successes."),
    weights: str | None = _columns(None, "COLUMN", "Each row's weight."),
    weight_type: Literal["frequency", "sampling"] | None = _columns(None, "", "What they are."),
    offset: str | None = _columns(None, "COLUMN", "Added to the log-odds."),
    strata: str | None = _columns(None, "COLUMN", "Matched sets, for a conditional fit."),
    missing: Literal["raise", "drop"] = _columns("raise", "", "Stop at incomplete rows, or not."),
    no_intercept: bool = _method(False, "", "Leave out the intercept.", "--no-intercept"),
    l1: float = _method(0.0, "X", "The lasso penalty."),
    l2: float = _method(0.0, "X", "The ridge penalty."),
    standardize: bool = _method(False, "", "Penalise each coef times its SD.", "--standardize"),
    penalty_weights: Texts = _method(None, "TERM=X", "Multiplies a term's penalty. Repeatable."),
    bounds: Texts = _method(None, "TERM=LOW,HIGH", "Leave either empty for none. Repeatable."),
    firth: bool = _method(False, "", "Use Firth's bias reduction.", "--firth"),
    firth_if_separated: bool = _method(False, "", "Only under separation.", "--firth-if-separated"),
    start: str | None = _method(None, "MODEL|X,X,...", "An earlier model, or first values."),
    max_iter: int = _method(100, "N", "The most iterations.", min=1),
    delimiter: str | None = DELIMITER,
    decimal: Literal[".", ","] | None = DECIMAL,
    encoding: str = ENCODING,
    skip: int | None = SKIP,
    na: Texts = NA,
    quote: Literal['"', ""] | None = QUOTE,
    row_names: bool = ROW_NAMES,
    stream: bool | None = _running(None, "", "Fit in passes. By default, above 1 GB."),
    threads: int | None = THREADS,
    progress: bool | None = PROGRESS,
) -> None:
    """Fit a formula to files, and print the summary and odds ratios."""
    flags = dict(locals())
    with _reported():
        _set_up_polars(threads)
        from cylogit.cli.fitting import fit_files

        if not 0 < level < 1:
            raise InputError(f"--level must lie between 0 and 1, as 0.95 does, not {level:g}.")
        paths = expand(data)
        refuse_overwriting(output, paths)
        if output == "-":
            raise InputError("the summary goes to standard output, so give the model a file name.")
        if output is not None and not os.path.isdir(os.path.dirname(output) or "."):
            raise InputError(f"cannot save {output}: its folder does not exist.")
        result = fit_files(paths, _dialect(flags), flags)
        report = with_flags(str(result.summary(level=level)))
        if len(result.coef) and result.to_record().root is not None:
            report += f"\n\n{result.odds_ratios(level=level)}"
        if output is not None:
            result.save(output)
        encoding = sys.stdout.encoding
        print(report.encode(encoding, "backslashreplace").decode(encoding))


@app.command(epilog="Example: cylogit score model.json 'new/*.csv.gz' --keep id -o scores.parquet")
def score(
    model: str = MODEL,
    data: list[str] = DATA,
    output: str = _output("-", "FILE", "A .csv, .tsv, .csv.gz or .parquet file.", "--output", "-o"),
    keep: Texts = _output(None, "COLUMNS", "Copy only these, or with '' none."),
    odds: bool = _output(False, "", "Add a column of odds.", "--odds"),
    log_odds: bool = _output(False, "", "Add a column of log-odds.", "--log-odds"),
    prefix: str = _output("", "TEXT", "Start the new columns' names so.", show_default=False),
    offset: str | None = _columns(None, "COLUMN", "Added to the log-odds; or one number."),
    unknown: Literal["raise", "nan", "zero"] = _columns(
        "raise", "", "An unseen level stops, gets no score, or adds nothing."
    ),
    delimiter: str | None = DELIMITER,
    decimal: Literal[".", ","] | None = DECIMAL,
    encoding: str = ENCODING,
    skip: int | None = SKIP,
    na: Texts = NA,
    quote: Literal['"', ""] | None = QUOTE,
    row_names: bool = ROW_NAMES,
    threads: int | None = THREADS,
    progress: bool | None = PROGRESS,
) -> None:
    """Add each row's probability to files of any size, in row order."""
    flags = dict(locals())
    with _reported():
        _set_up_polars(threads)
        from cylogit.cli.scoring import Job, score_files

        paths = expand(data)
        refuse_overwriting(output, [model, *paths])
        scores = ["probability"] + ["odds"] * odds + ["log_odds"] * log_odds
        loaded = cylogit.load(model)
        if loaded.family == "conditional":  # It has no probability.
            scores = ["odds"] * odds + ["log_odds"]
        job = Job(**flags | {"model": loaded, "scores": scores})
        score_files(job, paths, _dialect(flags), output)


@app.command(epilog="Example: cylogit export model.json --to c --name loan -o loan.h")
def export(
    model: str = MODEL,
    to: Literal["c", "sql", "onnx"] = Option(..., help="A C header, SQL, or an ONNX graph."),
    output: str = Option("-", "--output", "-o", metavar="FILE", help="Where to write it."),
    unknown: Literal["nan", "zero"] = Option("nan", help="What an unseen level gives."),
    name: str = Option("model", help="For C, the start of each function's name."),
    dialect: str = Option("duckdb", help="For SQL, any of sqlglot's, such as postgres."),
    offset: str | None = Option(None, metavar="COLUMN", help="For SQL, the offset's column."),
) -> None:
    """Write a model as code that scores without Python."""
    with _reported():
        refuse_overwriting(output, [model])
        loaded = cylogit.load(model)
        if to == "onnx":
            code = loaded.to_onnx(unknown=unknown).SerializeToString()
        elif to == "c":
            code = loaded.to_c(name, unknown=unknown).encode()
        else:
            scale = "log_odds" if loaded.family == "conditional" else "probability"
            sql = loaded.to_sql(dialect, unknown=unknown, offset=offset, output=scale)
            code = ((sql if isinstance(sql, str) else ",\n".join(sql)) + "\n").encode()
        with ExitStack() as stack:
            open_output(output, stack).write(code)
