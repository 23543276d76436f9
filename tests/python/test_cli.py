"""The `softlight` command, as a user meets it."""

import subprocess
import sys

import softlight as sl
from softlight import cli


def test_info_needs_no_pytorch():
    command = [sys.executable, "-X", "importtime", "-m", "softlight", "info"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    for word in (sl.__version__, "instruction set", "driver", "nvrtc", "cache"):
        assert word in done.stdout.lower()
    assert not any(line.endswith(" torch") for line in done.stderr.splitlines())


def test_info_says_how_to_get_what_is_missing(monkeypatch, capsys):
    items = [("version", "1.0", ""), ("nvrtc", "not found", "pip install it")]
    monkeypatch.setattr(cli._core, "info", lambda: items)
    assert cli.main(["info"]) == 0
    assert (
        capsys.readouterr().out == "version  1.0\nnvrtc    not found\n         -> pip install it\n"
    )


def test_cmake_dir_is_beside_the_extension(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(cli._core, "__file__", str(tmp_path / "_core.abi3.so"))
    assert cli.main(["info", "--cmake-dir"]) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "no CMake package" in printed.err

    (tmp_path / "lib/cmake/softlight").mkdir(parents=True)
    assert cli.main(["info", "--cmake-dir"]) == 0
    assert capsys.readouterr().out == f"{tmp_path}/lib/cmake/softlight\n"
