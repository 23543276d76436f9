"""AOTInductor packages in a C++ program with no Python, and `sl_register_torch_operators`."""

import json
import os
import re
import runpy
import subprocess
from pathlib import Path

import pytest
import torch
import torch._inductor.config

import softlight as sl
from fresh_process import run_script

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/aoti"
LIBRARY = Path(os.environ.get("SOFTLIGHT_TEST_LIBRARY", ROOT / "build/test/lib/libsoftlight.so"))


@pytest.fixture(scope="module", autouse=True)
def _library_and_quick_compiles():
    assert LIBRARY.exists(), "run `make test-build`, or set SOFTLIGHT_TEST_LIBRARY"
    settings = {
        "aot_inductor.compile_wrapper_opt_level": "O0",
        "aot_inductor.precompile_headers": False,
    }
    with torch._inductor.config.patch(settings):
        yield


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aoti")
    (folder / "softlight-config.cmake").write_text(f"""
        add_library(softlight::softlight SHARED IMPORTED)
        set_target_properties(softlight::softlight PROPERTIES
          IMPORTED_LOCATION "{LIBRARY.resolve()}" INTERFACE_INCLUDE_DIRECTORIES "{ROOT}/include")
    """)
    prefixes = f"-DCMAKE_PREFIX_PATH={folder};{Path(torch.__file__).parent}"
    subprocess.run(["cmake", "-S", EXAMPLE, "-B", folder, "-GNinja", prefixes], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder / "run_package"


def run(program, folder):
    """The dynamic linker logs every library, also one that is opened later."""
    return subprocess.run(
        [program, "model.pt2", "inputs.pt", "outputs.pt"],
        cwd=folder,
        env=os.environ | {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(folder / "loaded")},
        capture_output=True,
        text=True,
        timeout=120,
    )


def outputs_without_python(program, folder):
    done = run(program, folder)
    assert done.returncode == 0, done.stderr
    log = "".join(path.read_text() for path in folder.glob("loaded.*"))
    loaded = " ".join(re.findall(r"calling init: (.*)", log))
    assert "libsoftlight.so" in loaded
    assert "libpython" not in loaded
    assert "libtorch_python" not in loaded
    return torch.load(folder / "outputs.pt")


def test_the_example_gives_eager_results_at_other_sizes(program, device, tmp_path):
    example = runpy.run_path(str(EXAMPLE / "export.py"))
    example["main"](str(tmp_path), device)
    expected = example["Model"]()(*torch.load(tmp_path / "inputs.pt"))
    torch.testing.assert_close(outputs_without_python(program, tmp_path), expected)


class Together(torch.nn.Module):
    """Several programs in one, since each package takes seconds to compile."""

    def __init__(self, programs):
        super().__init__()
        self.parts = torch.nn.ModuleList(each.module() for each in programs)
        self.counts = [len(each.example_inputs[0]) for each in programs]

    def forward(self, *inputs):
        rest = iter(inputs)
        return tuple(
            result
            for part, count in zip(self.parts, self.counts, strict=True)
            for result in part(*[next(rest) for _ in range(count)])
        )


def test_programs_that_a_release_exported(program, tmp_path):
    sl.torch.define_operators()
    programs, expected = [], []
    for path in sorted(ROOT.glob("tests/released/*/*.pt2")):
        extras = {"expected.json": ""}
        programs.append(torch.export.load(path, extra_files=extras))
        count = len(programs[-1].graph_signature.user_outputs)  # gradients follow
        expected += json.loads(extras["expected.json"])[:count]
    inputs = tuple(tensor.detach() for each in programs for tensor in each.example_inputs[0])
    together = torch.export.export(Together(programs), inputs)
    torch._inductor.aoti_compile_and_package(together, package_path=str(tmp_path / "model.pt2"))
    torch.save(inputs, tmp_path / "inputs.pt")
    for got, wanted in zip(outputs_without_python(program, tmp_path), expected, strict=True):
        torch.testing.assert_close(got, torch.tensor(wanted, dtype=got.dtype))


def test_a_number_that_follows_a_dynamic_size_needs_python(program, tmp_path):
    class Scaled(torch.nn.Module):
        def forward(self, x):
            return sl.softmax(x, scale=x.shape[-1] ** -0.5)

    x = torch.randn(3, 5)
    exported = torch.export.export(Scaled(), (x,), dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}])
    torch._inductor.aoti_compile_and_package(exported, package_path=str(tmp_path / "model.pt2"))
    torch.save((x,), tmp_path / "inputs.pt")
    done = run(program, tmp_path)
    assert done.returncode == 1
    assert "packed_python" in done.stderr


LOAD = f"""
import ctypes
library = ctypes.CDLL({str(LIBRARY)!r})
library.sl_last_error.restype = ctypes.c_char_p
register = library.sl_register_torch_operators
"""
DIFFERENTIATE = """
x = torch.randn(3, 4, requires_grad=True)
(y,) = torch.ops.softlight.softmax.packed([x], "x", [], [])
expected = x.softmax(-1)
torch.testing.assert_close(y, expected)
torch.testing.assert_close(torch.autograd.grad(y, x, x), torch.autograd.grad(expected, x, x))
"""


def test_registering_before_libtorch_then_twice_then_from_python():
    steps = """
assert register() != 0 and b"found no libtorch" in library.sl_last_error()
import torch
assert register() == register() == 0
assert torch.ops.softlight.softmax.packed([torch.ones(2)], "x", [], [])[0].tolist() == [0.5, 0.5]
import softlight as sl
sl.torch.define_operators()
"""
    run_script(LOAD + steps + DIFFERENTIATE)


def test_registering_after_python():
    steps = """
import torch, softlight as sl
sl.torch.define_operators()
assert register() == register() == 0
"""
    run_script(LOAD + steps + DIFFERENTIATE)
