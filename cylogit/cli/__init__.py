"""The `cylogit` command."""

import gc
import sys

from cylogit.errors import MissingExtraError
from cylogit.extras import needs_extra


def main() -> None:
    """Run the command named in `sys.argv`, and exit."""
    gc.set_threshold(100_000)  # Collecting during the imports would add a fifth to a short job.
    try:
        with needs_extra("cli"):
            from cylogit.cli.commands import app

            app(prog_name="cylogit")
    except MissingExtraError as error:
        sys.exit(f"error: {error}")
    finally:
        gc.freeze()  # So would collecting at exit.
