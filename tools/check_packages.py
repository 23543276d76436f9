"""Installs softlight in each way that a user would, outside the checkout, and runs it there.

It builds four times and downloads two releases each of PyTorch and JAX, so it is no part of CI.
The `git+file://` install takes the last commit; the others take the files as they are.
"""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The oldest that softlight serves, and the newest.
OLD_FRAMEWORKS = ["torch==2.10.*", "jax==0.10.0; python_version >= '3.11'"]
NEW_FRAMEWORKS = ["torch", "jax; python_version >= '3.11'"]

REPORT = """
import importlib.resources, importlib.util, sys, softlight, torch
assert softlight.__file__.startswith(sys.prefix), softlight.__file__
assert "class Binder" in (importlib.resources.files(softlight) / "_core/__init__.pyi").read_text()
assert torch.func.grad(softlight.logsumexp)(torch.zeros(4)).tolist() == [0.25] * 4
print("PyTorch", torch.__version__)
if importlib.util.find_spec("jax"):
    import jax
    assert jax.grad(softlight.logsumexp)(jax.numpy.zeros(4)).tolist() == [0.25] * 4
    print("JAX", jax.__version__)
"""


def run(*command: str | Path, folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class Environment:
    """A new virtual environment. Its Python runs isolated, so that it cannot see the checkout."""

    def __init__(self, folder: Path, frameworks: Path | None = None) -> None:
        venv.create(folder, symlinks=True, with_pip=True)
        self.folder = folder
        if frameworks:  # gigabytes, so they are installed once and shared
            packages = next(folder.glob("lib/python*/site-packages"))
            (packages / "frameworks.pth").write_text(f"{frameworks}\n")

    def python(self, *arguments: str | Path) -> str:
        return run(self.folder / "bin" / "python", "-I", *arguments, folder=self.folder)

    def install(self, *arguments: str | Path) -> None:
        self.python("-m", "pip", "install", "--no-compile", *arguments)


def first_example() -> str:
    samples: list[str] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    return samples[0]


def check_install(folder: Path, source: str | Path, frameworks: Path) -> None:
    environment = Environment(folder, frameworks)
    environment.install(source)
    environment.python("-c", first_example())
    run(folder / "bin" / "softlight", "info", folder=folder)
    print(f"{folder.name}: ok with", ", ".join(environment.python("-c", REPORT).splitlines()))


def check_cmake(work: Path, sdist: Path) -> None:
    """The examples, as a project of their own, against a library that was built from the sdist."""
    with tarfile.open(sdist) as archive:
        archive.extractall(work, filter="data")
    source = work / sdist.name.removesuffix(".tar.gz")
    run("cmake", "-S", source, "-B", source / "build", folder=work)
    run("cmake", "--build", source / "build", folder=work)
    run("cmake", "--install", source / "build", "--prefix", work / "prefix", folder=work)
    shutil.move(source / "examples", work / "project")
    shutil.rmtree(source)
    prefix = f"-DCMAKE_PREFIX_PATH={work / 'prefix'}"
    run("cmake", "-S", "project", "-B", "project/build", prefix, folder=work)
    run("cmake", "--build", "project/build", folder=work)
    for program in ("softmax_example", "gradient_example"):
        run(work / "project" / "build" / program, folder=work)
    print("cmake: ok")


def main(work: Path) -> None:
    tools = Environment(work / "tools")
    tools.install("build")
    tools.python("-m", "build", "--sdist", "--wheel", "--outdir", work / "dist", ROOT)
    (wheel,), (sdist,) = (work.glob(f"dist/*{ending}") for ending in (".whl", ".tar.gz"))
    old, new = work / "old", work / "new"
    tools.install("--target", old, *OLD_FRAMEWORKS)
    check_install(work / "wheel-old", wheel, old)
    shutil.rmtree(old)
    tools.install("--target", new, *NEW_FRAMEWORKS)
    check_install(work / "wheel", wheel, new)
    check_install(work / "sdist", sdist, new)
    check_install(work / "git", f"git+{ROOT.as_uri()}", new)
    check_cmake(work, sdist)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="softlight-packages-") as temporary:
        main(Path(temporary))
