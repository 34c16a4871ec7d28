"""launcher.py REPORT COMMAND...: runs the command until it ends or standard input closes, and reports what it used.

The kernel starts a child's peak memory at its parent's, so a command that the harness started itself would seem at
least as large as the harness. This process is smaller than anything that it measures.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def kill_when_input_closes(child):
    os.read(sys.stdin.fileno(), 1)
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)


def main(report, *command):
    started = time.perf_counter()
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    threading.Thread(target=kill_when_input_closes, args=[child], daemon=True).start()
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - started
    child.returncode = os.waitstatus_to_exitcode(status)
    with Path(report).open("w") as file:
        json.dump([child.returncode, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * MAXRSS_UNIT], file)


if __name__ == "__main__":
    main(*sys.argv[1:])
