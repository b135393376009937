"""Write the kept files of the current format version.

From the tests folder: python -m model_files.freeze
"""

import json
from pathlib import Path

from cylogit.model.description import VERSION
from support.saved import KINDS, answers_of

HERE = Path(__file__).parent


def freeze(folder):
    folder.mkdir()  # It fails if this version is frozen already.
    rows, answers = json.loads((HERE / "1.json").read_text())["rows"], {}
    for kind, make in KINDS.items():
        model = make()
        answers[kind] = answers_of(model, rows)
        model.save(folder / f"{kind}.json")
    lines = ",\n".join(f'"{kind}": {json.dumps(answers[kind])}' for kind in answers)
    folder.with_suffix(".json").write_text(
        f'{{"rows": {json.dumps(rows)}, "answers": {{\n{lines}\n}}}}\n'
    )


if __name__ == "__main__":
    freeze(HERE / str(VERSION))
