"""The package as a whole: its layers, its docstrings and its extras."""

import ast
import inspect
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import cylogit as cl

PACKAGE = Path(cl.__file__).parent

# From the bottom up, as in docs/architecture.md. A module may import only those before it.
LAYERS = (
    *("_core", "_digest", "_scorer"),
    *("errors", "arguments", "extras", "lazy", "atomic", "progress", "quota", "config"),
    *("table", "data", "families", "model", "spec", "solving", "inference"),
    *("storage", "fitting", "path", "batches", "many"),
    *("sklearn", "statsmodels", "dask", "plot"),
    *("__init__", "cli", "__main__"),
)

WITHOUT = """
import sys

class Absent:
    def find_spec(self, name, *_):
        if name.partition(".")[0] == {package!r}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

sys.meta_path.insert(0, Absent())
import cylogit as cl
try:
    {use}
except (cl.CylogitError, SystemExit) as error:
    print(error)
"""
COMMAND = "from cylogit.cli import main; main()"


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, *rest = (prefix + alias.name).split(".")
                if package == "cylogit":
                    yield rest[0] if rest and rest[0] in LAYERS else "__init__"


def test_imports_point_one_way():
    upward = set()
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        allowed = LAYERS[: LAYERS.index(layer) + 1]
        upward |= {(layer, other) for other in imported_layers(path) if other not in allowed}
    assert not upward


def public_objects():
    x, y = [0, 0, 0, 1, 1, 1], [0, 1, 0, 1, 0, 1]
    fit = cl.fit(x, y)
    results = [
        fit.scorer(),
        fit.summary(),
        cl.evaluate(fit, [0, 1], [0, 1]),
        cl.likelihood_ratio_test(fit, cl.fit(np.c_[x, [1, 2, 3, 1, 2, 2]], y)),
    ]
    yield from ((type(result).__name__, type(result)) for result in results)
    for suffix in ("", ".dask", ".plot", ".sklearn", ".statsmodels"):
        module = import_module("cylogit" + suffix)
        yield from ((name, getattr(module, name)) for name in module.__all__)


def test_every_public_name_has_a_docstring():
    found = dict(public_objects())
    for name, value in list(found.items()):
        for base in value.__mro__ if inspect.isclass(value) else ():
            if base.__module__.startswith("cylogit"):
                found |= {f"{name}.{k}": v for k, v in vars(base).items() if not k.startswith("_")}
    # Plain attributes are described in the docstring of their class.
    described = {
        name: bool(value.__doc__)
        for name, value in found.items()
        if (callable(value) or hasattr(value, "__get__")) and not inspect.ismemberdescriptor(value)
    }
    assert {"fit", "Fit.std_errors", "Scorer.log_odds", "s_curve"} <= described.keys()
    assert [name for name, has_one in described.items() if not has_one] == []


@pytest.mark.parametrize(
    ("extra", "package", "use"),
    [
        ("formula", "formulaic", "cl.fit_formula('y ~ np.log(x)', {'y': [0, 1], 'x': [1, 2]})"),
        ("plot", "matplotlib", "import cylogit.plot"),
        ("dask", "dask", "import cylogit.dask"),
        ("onnx", "onnx", "cl.Model([1.0]).to_onnx()"),
        ("sklearn", "sklearn", "import cylogit.sklearn"),
        ("statsmodels", "statsmodels", "import cylogit.statsmodels"),
        *(("cli", package, COMMAND) for package in ("typer", "polars")),
    ],
)
def test_a_missing_package_names_the_extra_to_install(extra, package, use, tmp_path):
    (data := tmp_path / "data.csv").write_text("y,x\n0,1\n1,1\n0,2\n1,2\n")
    script = WITHOUT.format(package=package, use=use)
    command = [sys.executable, "-c", script, "fit", data, "--formula", "y ~ x"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert f"'{package}'. Install cylogit's '{extra}' extra" in result.stdout, result.stderr
