"""Work out the figures of these models again in R, and rewrite their files.

From the tests folder: python -m reference.models [NAME ...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from support.cases import FOLDER, load_case

BLOCKS = ("ml", "separation", "firth", "penalised", "multinomial")


def write_exactly(table, path):
    """Write a CSV with its numbers in hexadecimal, and return R's class for each column."""
    is_number = {name: table[name].dtype.kind in "biuf" for name in table}
    table = table.astype({name: float for name in table if is_number[name]})
    table.to_csv(path, index=False, float_format=lambda value: float(value).hex())
    return ["numeric" if flag else "character" for flag in is_number.values()]


def job_of(name, entries, folder):
    """What models.R needs in order to find every figure that the file holds."""
    case, ml = load_case(name), entries.get("ml", {})
    write_exactly(case.design.assign(Intercept=1.0)[case["names"]], folder / f"{name}.design.csv")
    job = {key: value for key, value in entries.items() if key not in BLOCKS}
    return job | {
        "id": name,
        "classes": write_exactly(case.frame, folder / f"{name}.data.csv"),
        "kept": case.design.index.tolist(),
        "fits": [block for block in BLOCKS if block in entries],
        "ame": "ame" in ml,
        "reduced": [test["reduced"] for test in ml.get("tests", [])] or None,
        "lambdas": list(dict.fromkeys(fit["lambda"] for fit in entries.get("penalised", []))),
    }


def rewrite(name):
    path = FOLDER / f"{name}.json"
    entries = json.loads(path.read_text())
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs.json").write_text(json.dumps([job_of(name, entries, Path(folder))]))
        subprocess.run(["Rscript", FOLDER / "models.R", folder], check=True)
        entries |= json.loads(Path(folder, path.name).read_text())["expected"]
    lines = [
        f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in entries.items()
    ]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    every = [path.stem for path in FOLDER.glob("*.json") if '\n"n_complete":' in path.read_text()]
    for name in sys.argv[1:] or sorted(every):
        rewrite(name)
