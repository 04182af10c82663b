"""Builds a virtual environment for each system, since their requirements conflict."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def find_python() -> str:
    """Return the path of a Python 3.12 or later, which BlitzQ needs, or a version for uv to get."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    candidates = [
        sys.executable,
        *(shutil.which(f"python3.{minor}") for minor in (13, 14, 12)),
        *sorted(map(str, pyenv.glob("versions/3.*/bin/python")), reverse=True),
    ]
    check = "import sys; sys.exit(sys.version_info < (3, 12))"
    for python in filter(None, candidates):
        if subprocess.run([python, "-c", check], capture_output=True).returncode == 0:
            return python
    return "3.13"


def ensure(name: str, python: str, requirements: tuple[str, ...], checkout: Path = ROOT) -> Path:
    """Return the `bin` folder of an environment, after building it if it is missing or outdated.

    An editable requirement, which is sidework itself, is installed from `checkout`.
    """
    recipe = repr((python, requirements))
    if "--editable" in requirements:
        recipe += (checkout / "pyproject.toml").read_text()
        if checkout != ROOT:
            name += "-" + hashlib.sha256(bytes(checkout)).hexdigest()[:8]
    digest = hashlib.sha256(recipe.encode()).hexdigest()
    folder = ROOT / ".cache" / "benchmarks" / name
    stamp = folder / "recipe"
    if not stamp.exists() or stamp.read_text() != digest:
        print(f"Installing {name}", file=sys.stderr)
        uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
        subprocess.run([uv, "venv", "-q", "--clear", "--python", python, folder], check=True)
        install = [
            uv,
            "pip",
            "install",
            "-q",
            "--compile-bytecode",
            "--python",
            folder,
            *requirements,
        ]
        subprocess.run(install, check=True, cwd=checkout)
        stamp.write_text(digest)
    return folder / "bin"
