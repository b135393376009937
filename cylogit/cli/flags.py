"""Each command's arguments and flags, under the headings of its help."""

from functools import partial
from typing import Any

import click
from click import Argument, Choice, Context, HelpFormatter, IntRange, Option, Parameter


class Flag(Option):
    """A flag that takes the `value` that its help shows, or one of a tuple, or if None, none."""

    def __init__(self, heading: str, names: str, value: Any, text: str, **more: Any) -> None:
        more |= {"type": Choice(value)} if isinstance(value, tuple) else {"metavar": value}
        more |= {"is_flag": True} if value is None else {}
        super().__init__(names.split(), help=text, show_default=bool(more.get("default")), **more)
        self.heading = heading

    def process_value(self, ctx: Context, value: Any) -> Any:
        value = super().process_value(ctx, value)
        return value or None if self.multiple else value


class Command(click.Command):
    """A command whose help groups its flags."""

    def format_options(self, ctx: Context, formatter: HelpFormatter) -> None:
        flags = [flag for flag in self.params if isinstance(flag, Flag)]
        for heading in dict.fromkeys(flag.heading for flag in flags):
            with formatter.section(heading):
                records = (flag.get_help_record(ctx) for flag in flags if flag.heading == heading)
                formatter.write_dl(list(filter(None, records)))


_csv, _columns, _method, _output, _running = (
    partial(Flag, heading) for heading in ("CSV files", "Columns", "Method", "Output", "Running")
)
_READING: list[Parameter] = [
    Argument(["data"], nargs=-1, required=True),
    _csv("--delimiter", "CHAR", "What separates fields. By default: , ; | tab or spaces."),
    _csv("--decimal", (".", ","), "The decimal mark, if the first rows leave it in doubt."),
    _csv("--encoding", "NAME", "Such as cp1252 or utf-16.", default="utf-8"),
    _csv("--skip", "N", "Lines above the header, if it is not found.", type=IntRange(0, 900)),
    _csv("--na", "TEXT", "What means missing, instead of NA and such. Repeatable.", multiple=True),
    _csv("--quote", ('"', ""), """'"' to trust every quote, or '' if none encloses a field."""),
    _csv("--row-names", None, "Rows start with a name that the header lacks."),
    _running("--threads", "N", "The most threads to use.", type=IntRange(1, 4096)),
    _running("--progress/--no-progress", None, "By default, on a terminal.", default=None),
]
FIT: list[Parameter] = [
    _columns("--formula -f", "TEXT", 'As in "y ~ a + C(b)". Run as Python.', required=True),
    _columns("--family", "NAME", "Or multinomial or ordinal, for classes.", default="binomial"),
    _columns("--classes", "LABELS", "The outcome's, in order, as low,mid,high.", multiple=True),
    _columns("--positive", "LABEL", "The outcome's label that is the event."),
    _columns("--categorical", "COLUMNS", "Factors, even if they hold numbers.", multiple=True),
    _columns("--numeric", "COLUMNS", "Numbers, even if written like 007.", multiple=True),
    _columns("--reference", "COLUMN=LEVEL", "A factor's reference. Repeatable.", multiple=True),
    _columns("--trials", "COLUMN", "Trials, if the outcome counts successes."),
    _columns("--weights", "COLUMN", "Each row's weight."),
    _columns("--weight-type", ("frequency", "sampling"), "What they are."),
    _columns("--offset", "COLUMN", "Added to the log-odds."),
    _columns("--strata", "COLUMN", "Matched sets, for a conditional fit."),
    _columns("--missing", ("raise", "drop"), "Stop at incomplete rows, or not.", default="raise"),
    _output("--output -o", "MODEL", "Save the model as JSON."),
    _output("--level", "P", "The confidence level of the odds ratios.", default=0.95),
    _method("--no-intercept", None, "Leave out the intercept."),
    _method("--l1", "X", "The lasso penalty.", default=0.0),
    _method("--l2", "X", "The ridge penalty.", default=0.0),
    _method("--standardize", None, "Penalise each coef times its SD."),
    _method("--penalty-weights", "TERM=X", "Scales a term's penalty. Repeatable.", multiple=True),
    _method("--bounds", "TERM=LOW,HIGH", "Leave either empty for none. Repeatable.", multiple=True),
    _method("--firth", None, "Use Firth's bias reduction."),
    _method("--firth-if-separated", None, "Only under separation."),
    _method("--start", "MODEL|X,X,...", "An earlier model, or first values."),
    _method("--max-iter", "N", "The most iterations.", type=IntRange(1), default=100),
    *_READING,
    _running("--stream/--no-stream", None, "Fit in passes. By default, above 1 GB.", default=None),
]
SCORE: list[Parameter] = [
    Argument(["model"]),
    _output("--output -o", "FILE", "A .csv, .tsv, .csv.gz or .parquet file.", default="-"),
    _output("--keep", "COLUMNS", "Copy only these, or with '' none.", multiple=True),
    _output("--odds", None, "Add a column of odds."),
    _output("--log-odds", None, "Add a column of log-odds."),
    _output("--prefix", "TEXT", "Start the new columns' names so.", default=""),
    _columns("--offset", "COLUMN", "Added to the log-odds; or one number."),
    _columns("--unknown", ("raise", "nan", "zero"), "What an unseen level gives.", default="raise"),
    *_READING,
]
EXPORT: list[Parameter] = [
    Argument(["model"]),
    _output("--to", ("c", "sql", "onnx"), "A C header, SQL, or an ONNX graph.", required=True),
    _output("--output -o", "FILE", "Where to write it.", default="-"),
    _output("--name", "NAME", "For C, the start of each function's name.", default="model"),
    _output("--dialect", "NAME", "For SQL, any of sqlglot's, such as postgres.", default="duckdb"),
    _columns("--offset", "COLUMN", "For SQL, the offset's column."),
    _columns("--unknown", ("nan", "zero"), "What an unseen level gives.", default="nan"),
]
