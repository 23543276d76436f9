"""Installs softlight as users do, outside the checkout, and runs it: check_packages.py WHEEL PYTHON

PYTHON is one that the wheel serves. The builds from source take the last commit, this Python and
the system's compiler. It downloads two releases of PyTorch, so it is no part of CI.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WHEEL_TAGS = "-cp312-abi3-manylinux_2_28_x86_64.whl"
EXTRAS = "torch,jax,transformers,onnx"
OLDEST = ["torch==2.10.*", "jax==0.10.0", "transformers==5.17.*"]

CHECKS = {
    "numpy": """
import importlib.resources, sys, numpy, softlight
assert softlight.__file__.startswith(sys.prefix), softlight.__file__
assert "class Binder" in (importlib.resources.files(softlight) / "_core/__init__.pyi").read_text()
assert softlight.softmax(numpy.zeros(4)).tolist() == [0.25] * 4
""",
    "jax": """
import jax, softlight
assert jax.grad(softlight.logsumexp)(jax.numpy.zeros(4)).tolist() == [0.25] * 4
""",
    "torch": """
import pytest, torch, softlight
assert torch.func.grad(softlight.logsumexp)(torch.zeros(4)).tolist() == [0.25] * 4
# A C++ exception from libtorch passes through softlight, and one from softlight through libtorch.
with pytest.raises((RuntimeError, MemoryError), match="allocate"):
    softlight.softmax(torch.zeros(1).expand(2**50))
with pytest.raises((IndexError, RuntimeError), match="dim 2"):  # the kind depends on the release
    torch.ops.softlight.softmax.packed_kernel([torch.ones(2)], "x dim=1", [], [2])
""",
    "transformers": "import transformers, softlight.transformers",
    "onnxscript": "import onnxscript, softlight.decompositions",
}


def run(*command: str | Path, folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class Environment:
    """A new virtual environment. Its Python runs isolated, so that it cannot see the checkout."""

    def __init__(self, folder: Path, python: str | Path, *requirements: str) -> None:
        run(python, "-m", "venv", folder, folder=folder.parent)
        self.folder = folder
        self.python("-m", "pip", "install", "--no-compile", *requirements)

    def python(self, *arguments: str | Path) -> str:
        return run(self.folder / "bin" / "python", "-I", *arguments, folder=self.folder)

    def check(self, *packages: str) -> None:
        """Calls softlight through each of these packages, and from C and C++."""
        for name in packages:
            version = self.python("-c", f"{CHECKS[name]}\nprint({name}.__version__)")
            print(f"{self.folder.name}: ok with {name} {version.strip()}", flush=True)
        softlight = self.folder / "bin" / "softlight"
        run(softlight, "info", folder=self.folder)
        package = run(softlight, "info", "--cmake-dir", folder=self.folder).strip()
        check_projects(self.folder, f"-DOPTIONS=-Dsoftlight_DIR={package}")


def check_projects(folder: Path, *definitions: str) -> None:
    places = (f"-DSOURCE={ROOT}", f"-DWORK={folder / 'projects'}")
    run("cmake", *places, *definitions, "-P", ROOT / "tests/api/install_test.cmake", folder=folder)
    print(f"{folder.name}: ok with C and C++ projects", flush=True)


def check_wheel(folder: Path, python: Path, wheel: Path, pins: list[str]) -> None:
    environment = Environment(folder, python, f"{wheel}[{EXTRAS}]", "pytest", *pins)
    environment.check(*CHECKS)
    samples = f"{ROOT}/tests/python/test_docs.py::test_samples_run[README.md]"
    environment.python("-m", "pytest", "--noconftest", "-p", "no:cacheprovider", samples)
    print(f"{folder.name}: ok with the README's samples", flush=True)
    shutil.rmtree(folder)  # gigabytes


def unpacked_sdist(work: Path) -> Path:
    """It is made from a clone, so a file that git or the sdist lacks fails the build."""
    run("git", "clone", ROOT, "clone", folder=work)
    tools = Environment(work / "tools", sys.executable, "build")
    tools.python("-m", "build", "--sdist", "--outdir", work, work / "clone")
    (sdist,) = work.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(work, filter="data")
    return work / sdist.name.removesuffix(".tar.gz")


def check_source(work: Path) -> None:
    source = unpacked_sdist(work)
    if sys.version_info >= (3, 11):
        Environment(work / "sdist", sys.executable, f"{source}[jax]").check("numpy", "jax")
    else:
        Environment(work / "sdist", sys.executable, str(source)).check("numpy")
    build = work / "cmake"
    run("cmake", "-S", source, "-B", build, folder=work)
    run("cmake", "--build", build, folder=work)
    check_projects(build, f"-DBUILD={build}", "-DCONFIG=Release")


def main(wheel: Path, python: Path) -> None:
    if not wheel.name.endswith(WHEEL_TAGS):
        sys.exit(f"{wheel.name} should end in {WHEEL_TAGS}")
    os.environ["SOFTLIGHT_TEST_EFFORT"] = "2"  # or the README's samples would be skipped
    with tempfile.TemporaryDirectory(prefix="softlight-packages-") as temporary:
        work = Path(temporary)
        check_wheel(work / "wheel-oldest", python, wheel, OLDEST)
        check_wheel(work / "wheel-newest", python, wheel, [])
        check_source(work)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
