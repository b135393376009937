"""The commands, their flags, and how they end."""

import codecs
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import cylogit
from cylogit._core import default_threads
from cylogit.cli.files import expand
from cylogit.cli.layout import Dialect
from cylogit.cli.messages import with_flags
from cylogit.cli.scoring import Scoring, score_files
from cylogit.cli.writing import refuse_overwriting
from cylogit.errors import CylogitError, InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _flag(panel: str, metavar: str | None, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel=panel, **settings)


_CSV, _COLUMNS, _METHOD, _OUTPUT, _RUN = "CSV files", "Columns", "Method", "Output", "Running"

Data = Annotated[
    list[str],
    Argument(metavar="DATA", help="CSV or Parquet files, quoted globs, or - for standard input."),
]
Delimiter = Annotated[
    str | None, _flag(_CSV, "CHAR", "What separates fields. By default: , ; | or tab.")
]
Decimal = Annotated[
    str | None, _flag(_CSV, ".|,", "The decimal mark, if the first rows leave it in doubt.")
]
Encoding = Annotated[str, _flag(_CSV, "NAME", "Such as cp1252 or utf-16.", "--encoding")]
Skip = Annotated[
    int | None, _flag(_CSV, "N", "Lines above the header, if it is not found.", min=0, max=900)
]
Na = Annotated[
    list[str] | None,
    _flag(_CSV, "TEXT", "What means missing, instead of NA, NULL and the like. Repeatable."),
]
Threads = Annotated[int | None, _flag(_RUN, "N", "The most threads to use.", min=1, max=4096)]
ShowProgress = Annotated[
    bool | None, _flag(_RUN, None, "By default, shown on a terminal after two seconds.")
]


def _dialect(
    delimiter: str | None,
    decimal: str | None,
    encoding: str,
    skip: int | None,
    na: list[str] | None,
) -> Dialect:
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if delimiter is not None and (
        len(delimiter.encode(errors="ignore")) != 1 or delimiter in '"\r\n'
    ):
        raise InputError(f"--delimiter must be one ASCII character or 'tab', not {delimiter!r}.")
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}.")
    try:
        "".encode(codecs.lookup(encoding).name)
    except (LookupError, ValueError):
        raise InputError(f"{encoding!r} is not an encoding. Try cp1252 or utf-16.") from None
    for word in na or ():
        if word != word.encode(errors="ignore").decode():
            raise InputError(f"--na {word!r} is not valid text. Type it in your locale's encoding.")
    return Dialect(delimiter, decimal, encoding, skip, tuple(map(str.strip, na)) if na else None)


def _say(kind: str, message: object) -> None:
    """One line on standard error, on which no control character from a file can act."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in with_flags(str(message)))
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
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        sys.exit(128 + signal.SIGPIPE)
    except (CylogitError, OSError, MemoryError) as error:
        message = str(error)
        if isinstance(error, MemoryError):
            message = "out of memory. For a fit, try --stream."
        elif isinstance(error, OSError) and error.strerror:
            message = f"{error.filename or 'the output'}: {error.strerror}."
        _say("error", message)
        sys.exit(1)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"cylogit {cylogit.__version__}")
        raise typer.Exit


@app.callback()
def introduce(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Logistic regression on CSV and Parquet files."""


@app.command(epilog='Example: cylogit fit births.csv -f "low ~ age + C(race)" -o model.json')
def fit(
    data: Data,
    formula: Annotated[
        str, Option("--formula", "-f", metavar="TEXT", help='As in "y ~ a + C(b)". Run as Python.')
    ],
    output: Annotated[
        str | None, _flag(_OUTPUT, "MODEL", "Save the model as JSON.", "--output", "-o")
    ] = None,
    level: Annotated[float, _flag(_OUTPUT, "P", "The confidence level of the odds ratios.")] = 0.95,
    positive: Annotated[
        str | None, _flag(_COLUMNS, "LABEL", "The outcome's label that is the event.")
    ] = None,
    categorical: Annotated[
        list[str] | None, _flag(_COLUMNS, "COLUMNS", "Factors, even if they hold numbers.")
    ] = None,
    numeric: Annotated[
        list[str] | None, _flag(_COLUMNS, "COLUMNS", "Numbers, even if written like 007.")
    ] = None,
    reference: Annotated[
        list[str] | None, _flag(_COLUMNS, "COLUMN=LEVEL", "A factor's reference. Repeatable.")
    ] = None,
    trials: Annotated[
        str | None, _flag(_COLUMNS, "COLUMN", "Trials, if the outcome counts successes.")
    ] = None,
    weights: Annotated[str | None, _flag(_COLUMNS, "COLUMN", "Each row's weight.")] = None,
    weight_type: Annotated[
        Literal["frequency", "sampling"] | None,
        _flag(_COLUMNS, "TYPE", "What the weights are: frequency or sampling."),
    ] = None,
    offset: Annotated[str | None, _flag(_COLUMNS, "COLUMN", "Added to the log-odds.")] = None,
    missing: Annotated[
        Literal["raise", "drop"], _flag(_COLUMNS, "raise|drop", "Stop at incomplete rows, or not.")
    ] = "raise",
    no_intercept: Annotated[
        bool, _flag(_METHOD, None, "Leave out the intercept.", "--no-intercept")
    ] = False,
    l1: Annotated[float, _flag(_METHOD, "X", "The lasso penalty.")] = 0.0,
    l2: Annotated[float, _flag(_METHOD, "X", "The ridge penalty.")] = 0.0,
    firth: Annotated[bool, _flag(_METHOD, None, "Use Firth's bias reduction.", "--firth")] = False,
    firth_if_separated: Annotated[
        bool, _flag(_METHOD, None, "Use it only under separation.", "--firth-if-separated")
    ] = False,
    start: Annotated[
        str | None, _flag(_METHOD, "X,X,...", "First values, starting with the intercept.")
    ] = None,
    max_iter: Annotated[int, _flag(_METHOD, "N", "The most iterations.", min=1)] = 100,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8",
    skip: Skip = None,
    na: Na = None,
    stream: Annotated[
        bool | None, _flag(_RUN, None, "Fit in passes over the files. By default, above 1 GB.")
    ] = None,
    threads: Threads = None,
    progress: ShowProgress = None,
) -> None:
    """Fit a formula to files, and print the summary and odds ratios."""
    with _reported():
        from cylogit.cli.fitting import Fitting, fit_files

        if not 0 < level < 1:
            raise InputError(f"--level must lie between 0 and 1, as 0.95 does, not {level:g}.")
        paths = expand(data)
        refuse_overwriting(output, paths)
        if output == "-":
            raise InputError("the summary goes to standard output, so give the model a file name.")
        if output is not None and not os.path.isdir(os.path.dirname(output) or "."):
            raise InputError(f"cannot save {output}: its folder does not exist.")
        options = {
            "intercept": not no_intercept,
            "trials": trials,
            "weights": weights,
            "weight_type": weight_type,
            "offset": offset,
            "l1": l1,
            "l2": l2,
            "firth": firth or (firth_if_separated and "if_separated"),
            "missing": missing,
            "start": start and start.split(","),
            "max_iter": max_iter,
            "threads": threads or default_threads(),
            "progress": progress,
        }
        job = Fitting(
            formula, categorical or (), numeric or (), reference or (), positive, stream, options
        )
        result = fit_files(job, paths, _dialect(delimiter, decimal, encoding, skip, na))
        report = str(result.summary())
        if len(result.coef) and result.to_record().root is not None:
            report += f"\n\n{result.odds_ratios(level=level)}"
        if output is not None:
            result.save(output)
        encoding = sys.stdout.encoding
        print(report.encode(encoding, "backslashreplace").decode(encoding))


@app.command(epilog="Example: cylogit score model.json 'new/*.csv.gz' --keep id -o scores.parquet")
def score(
    model: Annotated[str, Argument(metavar="MODEL", help="A saved model.")],
    data: Data,
    output: Annotated[
        str,
        _flag(_OUTPUT, "FILE", "A .csv, .tsv, .csv.gz or .parquet file, or -.", "--output", "-o"),
    ] = "-",
    keep: Annotated[
        list[str] | None, _flag(_OUTPUT, "COLUMNS", "Copy only these, or with '' none.")
    ] = None,
    odds: Annotated[bool, _flag(_OUTPUT, None, "Add a column of odds.", "--odds")] = False,
    log_odds: Annotated[
        bool, _flag(_OUTPUT, None, "Add a column of log-odds.", "--log-odds")
    ] = False,
    prefix: Annotated[
        str, _flag(_OUTPUT, "TEXT", "Start the new columns' names with this.", show_default=False)
    ] = "",
    offset: Annotated[
        str | None, _flag(_COLUMNS, "COLUMN", "Added to the log-odds; or one number.")
    ] = None,
    unknown: Annotated[
        Literal["raise", "nan", "zero"],
        _flag(_COLUMNS, "raise|nan|zero", "An unseen level stops, gets no score, or adds nothing."),
    ] = "raise",
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8",
    skip: Skip = None,
    na: Na = None,
    threads: Threads = None,
    progress: ShowProgress = None,
) -> None:
    """Add each row's probability to files of any size, in row order."""
    with _reported():
        refuse_overwriting(output, [model])
        scores = ["probability"] + ["odds"] * odds + ["log_odds"] * log_odds
        job = Scoring(
            cylogit.load(model), scores, prefix, keep, offset, unknown, threads or default_threads()
        )
        score_files(job, data, _dialect(delimiter, decimal, encoding, skip, na), output, progress)
