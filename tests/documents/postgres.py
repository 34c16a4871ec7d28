"""A PostgreSQL server of the tests' own, which asks for a password."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.harness import Process, free_port

PASSWORD = "op@n#se/same"


@contextlib.contextmanager
def postgres_server():
    """Gives its URL."""
    # Debian keeps the server's programs off the PATH.
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert found, "These tests need PostgreSQL's initdb on the PATH."
    programs, port = Path(found).resolve().parent, free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder}
        Path(folder, "password").write_text(PASSWORD)
        if os.getuid() == 0:
            # It does not run as root.
            options["user"] = "nobody"
            shutil.chown(folder, "nobody")
        setup = ["-D", "data", "-U", "me", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run([programs / "initdb", *setup], check=True, capture_output=True, **options)
        server = Process(
            [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", port, "-k", ""], **options
        )
        try:
            server.wait_for("ready to accept connections")
            yield f"postgresql://me:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            server.signal(signal.SIGQUIT)
            server.wait()
