"""The `fanfold` command. Each command imports what it needs when it runs, so that all of them start quickly."""

from __future__ import annotations

import gc
import sys
import warnings


def main() -> None:
    # This process is fanfold's own. Its objects are freed by their counts, and hunting for cycles mostly finds none.
    gc.set_threshold(200_000, 20, 50)
    # They are about a workbook's styles and extensions, which fanfold does not read.
    warnings.filterwarnings("ignore", module="openpyxl")
    # httpx imports its own command line if it can, which takes longer than all the rest of it.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        _run_command()
    except KeyboardInterrupt:
        # It came during the imports. Typer answers a later one in the same way.
        sys.exit(130)


def _run_command() -> None:
    from fanfold.cli.streams import guard_streams

    guard_streams()
    from fanfold.cli.app import app
    from fanfold.cli.console import Exit, say
    from fanfold.core.errors import InputError, RowError, StoreError

    try:
        try:
            app(prog_name="fanfold")
        finally:
            sys.stdout.flush()
    except (InputError, RowError, StoreError) as error:
        say(f"Error: {error}")
        sys.exit(Exit.BAD_INPUT)
