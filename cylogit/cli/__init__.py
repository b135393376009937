"""The `cylogit` command."""

import sys

from cylogit.errors import MissingExtraError
from cylogit.extras import needs_extra


def main() -> None:
    """Run the command named in `sys.argv`, and exit."""
    try:
        with needs_extra("cli"):
            from cylogit.cli.commands import app

            app(prog_name="cylogit")
    except MissingExtraError as error:
        sys.exit(f"error: {error}")
