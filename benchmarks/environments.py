"""Installs each peer, at its pinned versions, in an environment of its own outside the repository."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

from benchmarks.processes import BenchmarkFailed

PEERS = Path(__file__).parent / "peers"
CACHE = Path(os.environ.get("FANFOLD_BENCHMARK_CACHE") or platformdirs.user_cache_dir("fanfold-benchmarks"))


def python_for(peer):
    def install(folder, pins):
        python = folder / "bin/python"
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        # Without bytecode a peer's start-up would include compiling it.
        installer = ["uv", "pip", "install", "--compile-bytecode", "--python", python]
        subprocess.run(
            [*(installer if shutil.which("uv") else [python, "-m", "pip", "install"]), "--quiet", "-r", pins],
            check=True,
        )

    return _installed(peer, PEERS / f"{peer}.txt", install) / "bin/python"


def node_modules():
    def install(folder, pins):
        shutil.copy(pins, folder)
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--no-audit"], cwd=folder, check=True)

    if not shutil.which("npm"):
        raise BenchmarkFailed("GraphAI needs Node.js and npm. Install them, or name the other contenders with --only.")
    return _installed("graphai", PEERS / "package.json", install) / "node_modules"


def _installed(peer, pins, install):
    folder = CACHE / f"{peer}-{hashlib.sha256(pins.read_bytes()).hexdigest()[:10]}"
    if not (folder / "installed").exists():
        print(f"Installing {peer} in {folder}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        install(folder, pins)
        (folder / "installed").touch()
    return folder
