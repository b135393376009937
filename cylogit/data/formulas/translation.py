"""From the Python code in a formula to expressions, bases and factors."""

from __future__ import annotations

import ast
import builtins
import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.sentinels import UNSET

from cylogit.data.coding import Draft, Levels, Several, find_levels
from cylogit.data.columns import Coded, Mask, Values, as_level, as_vector, listing
from cylogit.data.expressions import OPERATIONS, TESTS, Expression, evaluate, evaluate_floats
from cylogit.data.formulas.comparisons import ComparisonRewriter
from cylogit.data.formulas.learning import LEARNERS, SUMMARIES, Observed, constant
from cylogit.data.formulas.parsing import parse_code
from cylogit.data.formulas.python_terms import OneValueError, PythonCode, PythonTerm, as_series
from cylogit.data.frames import Frame
from cylogit.data.terms import Numeric
from cylogit.errors import InputError

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
}

# The functions that have a translation, by identity, so that any alias of one is recognised.
_FUNCTIONS: dict[int, str] = {
    **{id(getattr(math, name)): name for name in ("log", "log2", "log10", "exp", "sqrt")},
    **{id(getattr(np, name)): name for name in (*OPERATIONS, *SUMMARIES, "clip", "square", "exp2")},
    **{id(TRANSFORMS[name]): name for name in (*LEARNERS, "C", "I", "exp10")},
    id(abs): "absolute",
}
_ADVICE_FOR_R = {
    "offset": "an offset is not a term. Pass it as offset=",
    "cbind": "for counts, put the successes before the ~ and pass trials=",
    "factor": "write a factor as C(x)",
    "relevel": "choose a reference level with reference=",
    "ns": 'write a natural spline as cr(x, df=4, constraints="center")',
    "ifelse": "write np.where(condition, a, b)",
}


class Translator:
    """Translates one piece of a formula, learning what it must from the kept rows."""

    def __init__(
        self,
        name: str,
        code: str,
        frame: Frame,
        context: Mapping[str, Any],
        keep: Mask | None,
        frequencies: Any,
    ) -> None:
        self.name, self.code, self.frame, self.context = name, code, frame, context
        self.keep, self.frequencies = keep, frequencies
        self.aliases: dict[str, str] = {}
        self.has_learned = False  # Whether other rows would have given another draft.

    def draft(self) -> Draft:
        """The part of a term that the piece stands for."""
        try:
            node, self.aliases = parse_code(self.code, self.frame)
            node = ComparisonRewriter(self._column, self._constant).visit(node)
            found = self._translate(node)
            if not self._columns(node):
                raise ValueError("it uses no column of the data")
        except InputError:
            raise
        except Exception as error:  # The user's own code runs here, and may raise anything.
            reason = str(error).rstrip(".")
            raise InputError(f"the term {self.name!r} cannot be computed: {reason}.") from error
        if type(found) is not tuple:
            return found  # type: ignore[return-value]
        if found[0] in ("column", "python") and isinstance(evaluate(found, self.frame), Coded):
            return find_levels(self.name, found, self.frame, self.keep)
        return Numeric(self.name, found)

    def _column(self, alias: str) -> Values | None:
        return self.frame.values(self.aliases[alias]) if alias in self.aliases else None

    def _constant(self, node: ast.expr) -> Any:
        return None if self._columns(node) else self._value(node)

    def _names(self, node: ast.AST) -> tuple[list[str], list[str]]:
        """The names in some code: aliases of columns, and the rest."""
        called = {id(call.func) for call in ast.walk(node) if isinstance(call, ast.Call)}
        names: tuple[list[str], list[str]] = ([], [])
        for name in ast.walk(node):
            if isinstance(name, ast.Name):
                names[name.id not in self.aliases or id(name) in called].append(name.id)
        return names

    def _columns(self, node: ast.AST) -> dict[str, str]:
        return {alias: self.aliases[alias] for alias in self._names(node)[0]}

    def _borrowed(self, node: ast.AST) -> dict[str, Any]:
        """The caller's objects that some code names."""
        own = {n.arg for n in ast.walk(node) if isinstance(n, ast.arg)}
        own |= {
            n.id for n in ast.walk(node) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store
        }
        borrowed = {}
        for name in self._names(node)[1]:
            if name in own:
                continue
            if name in self.context and (name not in TRANSFORMS or callable(self.context[name])):
                borrowed[name] = value = self.context[name]
                if tuple(getattr(value, "shape", ()))[:1] == (self.frame.n_rows,):
                    raise ValueError(f"{name!r} holds rows from outside the data. Make it a column")
            elif name in _ADVICE_FOR_R:
                raise ValueError(_ADVICE_FOR_R[name])
            elif name not in TRANSFORMS and not hasattr(builtins, name):
                self.frame.position(name)  # Raises the error for a missing column.
        return borrowed

    def _value(self, node: ast.expr) -> Any:
        """The value of code that uses no column."""
        if isinstance(node, ast.Constant):
            return node.value
        return eval(ast.unparse(node), {**TRANSFORMS, **self._borrowed(node)})

    def _expression(self, node: ast.expr) -> Expression:
        found = self._translate(node)
        if type(found) is not tuple:
            raise ValueError("a factor, spline or polynomial cannot stand inside other code")
        return found

    def _translate(self, node: ast.expr) -> Expression | Draft:
        if not self._columns(node):
            value = self._value(node)
            if not isinstance(value, Real | np.bool_):
                raise TypeError(f"{ast.unparse(node)} is neither a column of the data nor a number")
            return constant(float(value))
        found: Expression | Draft | None = None
        if isinstance(node, ast.Name):
            found = ("column", self.aliases[node.id])
        elif isinstance(node, ast.UnaryOp):
            found = self._unary(node)
        elif isinstance(node, ast.BinOp):
            found = self._binary(node.op, node.left, node.right)
        elif isinstance(node, ast.Compare) and len(node.ops) == 1:
            found = self._binary(node.ops[0], node.left, node.comparators[0])
        elif isinstance(node, ast.Call):
            found = self._call(node)
        return found or self._python(node)

    def _is_numeric(self, node: ast.expr) -> bool:
        """Whether our arithmetic applies, as it does not to text or dates."""
        if not self._columns(node):
            return isinstance(self._value(node), Real | np.bool_)
        if not isinstance(node, ast.Name):
            return not self._unreadable(node)
        if self._unreadable(node):
            return False
        values = self.frame.values(self.aliases[node.id])
        return not (isinstance(values, Coded) and any(type(v) is str for v in values.levels))

    def _unreadable(self, node: ast.expr) -> bool:
        try:
            for name in self._columns(node).values():
                self.frame.values(name)
        except InputError:
            return True
        return False

    def _is_truth(self, expression: Expression) -> bool:
        if expression[0] in ("column", "python"):
            values = evaluate(expression, self.frame)
            return not isinstance(values, Coded) and as_vector(values, "").dtype.kind == "b"
        return expression[0] in (*TESTS, "in")

    def _unary(self, node: ast.UnaryOp) -> Expression | None:
        operand = self._expression(node.operand)
        if isinstance(node.op, ast.USub):
            return "negative", operand
        if isinstance(node.op, ast.Invert) and self._is_truth(operand):
            return "equal", operand, constant(0)
        return None

    def _binary(self, operator: ast.AST, left: ast.expr, right: ast.expr) -> Expression | None:
        if isinstance(operator, ast.BitXor):
            raise ValueError("^ is not a power in Python code. Write **")
        operation = _OPERATORS.get(type(operator))
        numeric = self._is_numeric(left) and self._is_numeric(right)
        if operation in ("equal", "not_equal") and not numeric:
            for column, other in ((left, right), (right, left)):
                if isinstance(column, ast.Name) and not self._columns(other):
                    member = self._membership(column, [self._value(other)])
                    if member is not None:
                        return member if operation == "equal" else ("equal", member, constant(0))
        return self._apply(operation, [left, right]) if operation and numeric else None

    def _apply(self, operation: str, nodes: list[ast.expr]) -> Expression | None:
        operands = list(map(self._expression, nodes))
        if any(o[0] == "python" and isinstance(evaluate(o, self.frame), Coded) for o in operands):
            return None
        if operation.startswith("logical") and not all(map(self._is_truth, operands)):
            return None
        return operation, *operands

    def _membership(self, column: ast.Name, values: Any) -> Expression | None:
        if self._unreadable(column):
            return None
        levels = dict.fromkeys(as_level(value, f"the term {self.name!r}") for value in values)
        return None if None in levels else ("in", self.aliases[column.id], tuple(levels))

    def _call(self, node: ast.Call) -> Expression | Draft | None:
        options = [*node.args[1:], *(option.value for option in node.keywords)]
        fixed_options = not any(map(self._columns, options))
        if not isinstance(node.func, ast.Name) and self._columns(node.func):
            return self._method(node) if isinstance(node.func, ast.Attribute) else None
        function = _FUNCTIONS.get(id(self._value(node.func)))
        if function is None or not node.args or any(type(a) is ast.Starred for a in node.args):
            return None
        if function in (*LEARNERS, "C"):
            arguments = [self._option(argument) for argument in node.args[1:]]
            named = {str(option.arg): self._option(option.value) for option in node.keywords}
            if function == "C":
                return self._factor(self._expression(node.args[0]), *arguments, **named)
            return self._learn(LEARNERS[function], node.args[0], *arguments, **named)
        if function == "I" and not options:
            return self._translate(node.args[0])
        if node.keywords or not all(map(self._is_numeric, node.args)):
            return None
        if function in OPERATIONS:
            fits = OPERATIONS[function][0] == len(node.args)
            return self._apply(function, node.args) if fits else None
        x = self._expression(node.args[0])
        if function == "clip" and len(options) == 2 and fixed_options:
            lower, upper = map(self._expression, options)
            return "minimum", ("maximum", x, lower), upper
        if options or function == "clip":
            return None
        if function == "std":  # NumPy's has no correction for the degree of freedom; pandas' has.
            return self._learn(lambda x: x.spread(x.mean(), 0), node.args[0])
        if function in SUMMARIES:
            return self._learn(SUMMARIES[function], node.args[0])
        if function == "square":
            return "power", x, constant(2)
        return "power", constant(2 if function == "exp2" else 10), x

    def _option(self, node: ast.expr) -> Any:
        """An argument such as knots=, which may be computed from the kept rows of a column."""
        if not self._columns(node):
            return self._value(node)
        rows = slice(None) if self.keep is None else self.keep
        variables = {
            alias: as_series(self.frame, name)[rows] for alias, name in self._columns(node).items()
        }
        return eval(ast.unparse(node), {**TRANSFORMS, **self._borrowed(node), **variables})

    def _method(self, node: ast.Call) -> Expression | Draft | None:
        assert isinstance(node.func, ast.Attribute)
        owner, method = node.func.value, node.func.attr
        if node.keywords or any(map(self._columns, node.args)):
            return None
        if method == "isin" and isinstance(owner, ast.Name) and len(node.args) == 1:
            return self._membership(owner, self._value(node.args[0]))
        if method in SUMMARIES and not node.args and self._is_numeric(owner):
            return self._learn(SUMMARIES[method], owner)
        return None

    def _learn(
        self, learner: Callable[..., Any], node: ast.expr, *arguments: Any, **options: Any
    ) -> Expression | Draft:
        expression = self._expression(node)
        values = evaluate_floats(expression, self.frame)
        rows = np.isfinite(values) if self.keep is None else np.isfinite(values) & self.keep
        if not rows.any():
            return expression  # Every row will be dropped or refused.
        repeats = None if self.frequencies is None else self.frequencies[rows].astype(np.float64)
        observed = Observed(self.name, expression, values if rows.all() else values[rows], repeats)
        learned, self.has_learned = learner(observed, *arguments, **options), True
        return constant(learned) if isinstance(learned, float) else learned

    def _factor(self, x: Expression, contrasts: Any = None, *, levels: Any = None) -> Levels:
        factor = find_levels(self.name, x, self.frame, self.keep)
        if x[0] in (*TESTS, "in"):
            factor = factor._replace(seen=frozenset(map(bool, factor.seen)))
        if levels is not None:
            listed = dict.fromkeys(as_level(level, "levels=") for level in levels)
            if others := factor.seen.difference(listed):
                raise ValueError(f"levels= leaves out {listing(sorted(others, key=str))}")
            factor = factor._replace(order=tuple(level for level in listed if level is not None))
        if isinstance(contrasts, type) or contrasts is TRANSFORMS["Treatment"]:
            contrasts = contrasts()
        if isinstance(contrasts, TreatmentContrasts) and contrasts.base is not UNSET:
            return factor._replace(reference=as_level(contrasts.base, "the reference"))
        if contrasts is None or type(contrasts) is TreatmentContrasts:
            return factor
        if not isinstance(contrasts, Contrasts):
            contrasts = CustomContrasts(contrasts)
        return factor._replace(contrasts=contrasts)

    def _python(self, node: ast.expr) -> Expression | Several:
        code = PythonCode(self.name, ast.unparse(node), self._columns(node), self._borrowed(node))
        try:
            labels = code.learn(self.frame)
        except OneValueError:  # A summary, such as x.quantile(0.9).
            self.has_learned = True
            return constant(self._option(node))
        self.has_learned |= bool(code.state) or not code.row_wise
        terms = {label: ("python", PythonTerm(code, label)) for label in labels}
        if "" in terms:
            return terms[""]
        return Several(self.name, tuple(Numeric(f"{self.name}[{k}]", e) for k, e in terms.items()))
