"""Create a virtual environment with uv, once, and run the demo or the tests in it.

    python3 run.py demo [flags of bayesdyad demo]
    python3 run.py test [arguments of pytest]

Any recent Python can start this script. The environment has the version in .python-version. It is .venv beside this
file, or the directory that BAYESDYAD_VENV names.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SCRIPTS_DIRECTORY = "Scripts" if os.name == "nt" else "bin"
PYTHON_VERSION = (ROOT / ".python-version").read_text(encoding="utf-8").strip()


def find_uv() -> str:
    """Return the path of uv. If it is not on the PATH, install it with pip into .venv-uv."""
    directory = ROOT / ".venv-uv"
    scripts = directory / SCRIPTS_DIRECTORY
    if uv := shutil.which("uv") or shutil.which("uv", path=scripts):
        return uv
    commands = [sys.executable, "-m", "venv", directory], [scripts / "python", "-m", "pip", "install", "uv"]
    if any(subprocess.run(command, capture_output=True).returncode for command in commands):
        sys.exit("Install uv (https://docs.astral.sh/uv/): it is not on the PATH, and pip could not install it.")
    return str(scripts / "uv")


def prepare_environment(extras: str) -> Path:
    """Return the environment's interpreter, and install the package if its requirements have changed."""
    directory = Path(os.environ.get("BAYESDYAD_VENV") or ROOT / ".venv").resolve()
    python = directory / SCRIPTS_DIRECTORY / ("python.exe" if os.name == "nt" else "python")
    stamp = directory / f"installed{extras}"
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    if python.exists() and stamp.exists() and stamp.read_text() == digest:
        return python
    print(f"Installing bayesdyad into {directory}", flush=True)
    uv = [find_uv(), "--quiet", "--system-certs"]
    if not any(directory.glob(f"lib/python{PYTHON_VERSION}")):
        create = [*uv, "venv", "--allow-existing", "--python", PYTHON_VERSION, directory]
        if subprocess.run(create, cwd=ROOT, capture_output=True).returncode:
            sys.exit(f"Install Python {PYTHON_VERSION}: uv could not find or download it for {directory}.")
    if subprocess.call([*uv, "pip", "install", "--python", python, "--editable", f".{extras}"], cwd=ROOT):
        sys.exit("uv could not install the package; its error is above.")
    stamp.write_text(digest)
    return python


def main() -> int:
    command, arguments = sys.argv[1:2], sys.argv[2:]
    if command == ["demo"]:
        return subprocess.call([prepare_environment(""), "-m", "bayesdyad", "demo", *arguments])
    if command == ["test"]:
        pytest = [prepare_environment("[test]"), "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4"]
        environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
        # Without cached bytecode, every subprocess that a test starts would compile its imports again.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return subprocess.call([*pytest, "--dist", "worksteal", *arguments], cwd=ROOT, env=environment)
    sys.exit(__doc__)


if __name__ == "__main__":
    sys.exit(main())
