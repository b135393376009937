"""Operations as standard SQL of the operands a, b and c, guarded so that none raises an error."""

import sys

LARGEST, SMALLEST = sys.float_info.max, 5e-324
# Guards act a little inside the range of a double, so that their own rounding cannot matter.
HUGE, TINY = 1.79e308, 1e-300


def _whole(rounded: str) -> str:
    """Doubles from 2**52 on are whole already, and too large for the engines that give integers."""
    return f"CASE WHEN ABS(a) < 4503599627370496 THEN CAST({rounded} AS DOUBLE) ELSE a END"


def _logarithm(base: int) -> str:
    """Exact at powers of the base, where a floor or a comparison would show the rounding."""
    quotient = f"LN(a) / LN({base})"
    whole = f"CAST(FLOOR({quotient} + 0.5) AS DOUBLE)"
    return (
        f"CASE WHEN a = 0 THEN -inf WHEN a < 0 THEN NULL WHEN a < 1e-300 OR a > 1e300 "
        f"THEN {quotient} WHEN POWER({base}, {whole}) = a THEN {whole} ELSE {quotient} END"
    )


def _test(truth: str, opposite: str) -> tuple[str, float, float]:
    return f"CASE WHEN a {truth} b THEN 1 WHEN a {opposite} b THEN 0 END", 1, 1


# Each operation on the operands a, b and c, none of them NaN, with the bounds of its result.
FUNCTIONS: dict[str, tuple[str, float, float]] = {
    "sign": ("CAST(SIGN(a) AS DOUBLE)", 1, 1),
    "sqrt": ("CASE WHEN a >= 0 THEN SQRT(a) END", 1e-162, 1.4e154),
    "exp": (
        "CASE WHEN a > 709.78 THEN inf WHEN a < -744 THEN 0 ELSE EXP(a) END",
        SMALLEST,
        LARGEST,
    ),
    "log": ("CASE WHEN a > 0 THEN LN(a) WHEN a = 0 THEN -inf END", 1e-17, 745),
    "log2": (_logarithm(2), 1e-17, 1075),
    "log10": (_logarithm(10), 1e-17, 324),
    # Kahan's form: a / ((1 + a) - 1) undoes the rounding of 1 + a.
    "log1p": (
        "CASE WHEN ABS(a) < 1e-15 THEN a WHEN ABS(a) < 0.5 THEN LN(1 + a) * (a / ((1 + a) - 1)) "
        "WHEN a > -1 THEN LN(1 + a) WHEN a = -1 THEN -inf END",
        SMALLEST,
        745,
    ),
    "sin": (f"CASE WHEN ABS(a) <= {LARGEST} THEN SIN(a) END", SMALLEST, 1),
    "cos": (f"CASE WHEN ABS(a) <= {LARGEST} THEN COS(a) END", 1e-20, 1),
    "tan": (f"CASE WHEN ABS(a) <= {LARGEST} THEN TAN(a) END", SMALLEST, 1e20),
    "tanh": ("TANH(a)", SMALLEST, 1),
    "arctan": ("ATAN(a)", SMALLEST, 2),
    "arcsinh": ("ASINH(a)", SMALLEST, 711),
    "floor": (_whole("FLOOR(a)"), 1, LARGEST),
    "ceil": (_whole("CEIL(a)"), 1, LARGEST),
    # Adding 2**52 leaves no bits for a fraction, and rounds a half to even.
    "rint": (_whole("SIGN(a) * ((ABS(a) + 4503599627370496) - 4503599627370496)"), 1, LARGEST),
    "isnan": ("CASE WHEN a IS NULL THEN 1 ELSE 0 END", 1, 1),
    "less": _test("<", ">="),
    "less_equal": _test("<=", ">"),
    "greater": _test(">", "<="),
    "greater_equal": _test(">=", "<"),
    "equal": _test("=", "<>"),
    "not_equal": _test("<>", "="),
}
# The size of these results is that of an operand.
SELECTIONS = {
    "minimum": "CASE WHEN a <= b THEN a WHEN a > b THEN b END",
    "maximum": "CASE WHEN a >= b THEN a WHEN a < b THEN b END",
    "where": "CASE WHEN a <> 0 THEN b WHEN a = 0 THEN c END",
}
# ATAN2(b, -1) has the sign of a zero b.
BY_ZERO = "CASE WHEN b = 0 THEN a * inf * ATAN2(b, -1)"
GUARDED_QUOTIENT = (
    f"{BY_ZERO} WHEN ABS(b) < 1 AND ABS(a) > {HUGE} * LEAST(ABS(b), 1) THEN a * inf * SIGN(b) "
    f"WHEN ABS(b) > 1 AND ABS(a) < {TINY} * GREATEST(ABS(b), 1) THEN 0 * SIGN(b) ELSE a / b END"
)
# Java, and so Spark, gives NaN for 1 to an infinite power.
POWER = "CASE WHEN ABS(a) = 1 AND ABS(b) = inf THEN 1 ELSE POWER(a, b) END"
GUARDED_POWER = (
    "CASE WHEN a = 0 AND b < 0 THEN inf WHEN a = 0 OR b = 0 THEN POWER(a, b) "
    f"WHEN a < 0 AND b <> FLOOR(b) THEN CASE WHEN a < -{LARGEST} THEN POWER(-a, b) END "
    "WHEN ABS(LN(ABS(a))) * LEAST(GREATEST(ABS(b), 1e-100), 1e100) > 709.78 "
    "THEN POWER(SIGN(a), b) * CASE WHEN SIGN(ABS(a) - 1) = SIGN(b) THEN inf ELSE 0 END "
    "ELSE POWER(a, b) END"
)
GUARDED_PRODUCT = (
    f"(a * CASE WHEN ABS(a) > {HUGE} / GREATEST(ABS(b), 1) THEN inf "
    f"WHEN ABS(b) < 1 AND ABS(a) < {TINY} / GREATEST(ABS(b), {TINY}) THEN 0 ELSE 1 END) * b"
)


def exact_fmod() -> str:
    """C's remainder, as in derived.py, within a range where no step needs a guard of its own."""

    def split(x: str) -> tuple[str, str]:
        high = f"({x} * 134217729 - ({x} * 134217729 - {x}))"
        return high, f"({x} - {high})"

    quotient = "FLOOR(ABS(a) / ABS(b))"
    products = " + ".join(f"{q} * {d}" for q in split(quotient) for d in split("ABS(b)"))
    rest = f"(ABS(a) - {quotient} * ABS(b) - (-{quotient} * ABS(b) + {products}))"
    return (
        "CASE WHEN ABS(a) < ABS(b) THEN a WHEN ABS(b) < 1e-100 OR ABS(b) > 1e100 THEN NULL "
        f"WHEN ABS(a) < 9e15 * ABS(b) THEN SIGN(a) * ({rest} + CASE WHEN {rest} < 0 THEN ABS(b) "
        "ELSE 0 END) END"
    )
