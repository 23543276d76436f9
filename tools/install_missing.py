"""Installs what the build and the named extras need: install_missing.py EXTRA...

It uses the network only if something is missing.
"""

import importlib
import importlib.util
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from find_nvrtc import find_nvrtc

ROOT = Path(__file__).resolve().parent.parent
PIP_INSTALL = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check"]
# The build needs only headers from these, so they are not downloaded: PyTorch also has dlpack.h,
# and an installed jaxlib brings its own.
HEADERS_ONLY = ("apache-tvm-ffi", "jaxlib")


def install(requirements: list[str]) -> None:
    check = [*PIP_INSTALL, "--dry-run", "--no-index", "--no-deps", *requirements]
    if subprocess.run(check, capture_output=True).returncode != 0:
        # Most of what PyTorch brings is never imported, so it is not worth compiling.
        subprocess.run([*PIP_INSTALL, "--no-compile", *requirements], check=True)
        importlib.invalidate_caches()


def read_project() -> dict[str, Any]:
    parser = "tomllib"
    if importlib.util.find_spec(parser) is None:  # before Python 3.11
        parser = "tomli"
        install([parser])
    project: dict[str, Any] = importlib.import_module(parser).loads(
        (ROOT / "pyproject.toml").read_text()
    )
    return project


def version_of(text: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else ()


def build_tools() -> list[str]:
    """Requirements for the build tools that are missing from PATH, or too old."""
    first_line = (ROOT / "CMakeLists.txt").read_text().partition("\n")[0]
    needed = []
    for tool, least in (("cmake", version_of(first_line)), ("ninja", (1, 10))):
        path = shutil.which(tool)
        said = subprocess.run([path, "--version"], capture_output=True, text=True) if path else None
        if said is None or version_of(said.stdout) < least:
            needed.append(f"{tool}>={least[0]}.{least[1]}")
    return needed


def main(names: list[str]) -> None:
    project = read_project()
    extras = project["project"]["optional-dependencies"]
    build = project["build-system"]["requires"]
    install(
        [
            *(requirement for requirement in build if not requirement.startswith(HEADERS_ONLY)),
            *project["project"]["dependencies"],
            *(requirement for name in names for requirement in extras[name]),
            *build_tools(),
        ]
    )
    # PyTorch's CUDA builds bring the NVRTC that suits them; its CPU builds bring none.
    if sys.platform == "linux" and find_nvrtc() is None:
        install(extras["cu13"])


if __name__ == "__main__":
    main(sys.argv[1:])
