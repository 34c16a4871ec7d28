"""The `fanfold` command. Each command imports what it needs when it runs, so that all of them start quickly."""

from __future__ import annotations

import gc
import os
import sys
import warnings


def main() -> None:
    # This process is fanfold's own. Its objects are freed by their counts, and hunting for cycles mostly finds none.
    gc.set_threshold(50_000, 20, 50)
    # They are about a workbook's styles and extensions, which fanfold does not read.
    warnings.filterwarnings("ignore", module="openpyxl")
    # httpx imports its own command line if it can, which takes longer than all the rest of it.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    from fanfold.cli.app import app
    from fanfold.cli.console import Exit, say
    from fanfold.errors import InputError, StoreError

    try:
        app(prog_name="fanfold")
    except (InputError, StoreError) as error:
        say(f"Error: {error}")
        sys.exit(Exit.BAD_INPUT)
    except BrokenPipeError:
        # The reader has what it wanted. Python must not complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
