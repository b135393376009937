"""Write the kept files of the current format version: `python tests/model_files/freeze.py`."""

import json
import sys
from pathlib import Path

from cylogit.model.description import VERSION

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from support.saved import KINDS, answers_of  # noqa: E402

folder = HERE / str(VERSION)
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
