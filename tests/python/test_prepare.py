"""`prepare`, `softlight precompile` and `softlight cache`, with the real NVRTC."""

import sys

import numpy as np
import pytest
import torch

import softlight as sl
from fresh_process import run_script
from reference import assert_forward
from softlight import cli


@pytest.fixture(autouse=True)
def kernels(tmp_path, monkeypatch):
    """Gives each test a cache of its own, and a function that lists it."""
    monkeypatch.setenv("SOFTLIGHT_CACHE_DIR", str(tmp_path))
    return lambda: {path.name for path in tmp_path.glob("kernels/*")}


def test_calls_compile_and_still_compute_but_only_inside_the_block(kernels):
    x = np.random.default_rng(0).standard_normal((4, 128), np.float32)
    with sl.prepare("sm_80"):
        assert_forward(sl.softmax(x), "softmax", x)
        sl.softmax(torch.from_numpy(x))
    sl.log_softmax(x)
    assert len(kernels()) == 1


def test_without_compute_nothing_is_written(kernels):
    x = np.zeros((4, 128), np.float32)
    with sl.prepare("sm_80", compute=False), sl.prepare("sm_75"):
        sl.softmax(x, out=x)
    assert (len(kernels()), x.any()) == (2, False)


def test_jax_calls_compile_too(kernels):
    from jax_support import jax, jnp

    with sl.prepare("sm_80"), jax.default_device(jax.devices("cpu")[0]):
        assert (sl.softmax(jnp.zeros((4, 128))) == 1 / 128).all()
    assert len(kernels()) == 1


def test_precompile_shapes_then_show_and_clear_the_cache(kernels, tmp_path, capsys):
    words = "precompile --gpu sm_80 --shape 64,128 --dtype bf16 --option scale=0.5 --backward"
    assert cli.main(words.split()) == 0
    compiled = kernels()
    assert len(compiled) == 2
    with sl.prepare("sm_80"):
        x = torch.zeros(64, 128, dtype=torch.bfloat16, requires_grad=True)
        sl.softmax(x, scale=0.5).backward(torch.ones_like(x))
    assert kernels() == compiled

    capsys.readouterr()
    assert cli.main(["cache"]) == 0
    assert f"folder   {tmp_path}/kernels\nkernels  2\n" in capsys.readouterr().out
    (tmp_path / "kernels" / "notes.txt").touch()
    assert cli.main(["cache", "clear"]) == 0
    assert kernels() == {"notes.txt"}


def test_precompile_a_script(kernels, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    monkeypatch.setattr(sys, "path", sys.path[:])
    script = tmp_path / "model.py"
    script.write_text(
        "import sys, softlight\n"
        "assert sys.argv[1] == '--width'\n"
        "sys.exit(int(softlight.softmax([0] * int(sys.argv[2]))[0] != 0.25))\n"
    )
    assert cli.main(["precompile", "--gpu", "sm_80", str(script), "--width", "4"]) == 0
    assert len(kernels()) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--gpu h100 --shape 4", 'gpu is "h100"'),
        ("--gpu sm_80", "either --shape"),
        ("--gpu sm_80 absent.py", "absent.py is not a file"),
        ("--gpu sm_80 --shape 4 --option dim=3", "dim 3 is out of range"),
        ("--gpu sm_80 --shape 4 --option colour=red", "no option 'colour'; it has dim, axis,"),
        ("--gpu sm_80 --shape 4 --option x=1", "no option 'x'"),
        ("--gpu sm_80 --shape 4 --option scale={[1]}", "--option scale={[1]}: scale has type str"),
        ("--gpu sm_80 --shape 4 --option causal=false", "it must be True or False"),
        ("--gpu sm_80 --shape 4,8 --call cross_entropy --option dim=5", "one axis, from -2 to 1"),
        ("--gpu sm_80 --shape 4,8 --call log_probs --option axis=0,1", "one axis, from -2 to 1"),
        ("--gpu sm_80 --shape 4 --call topk_softmax", "needs k"),
        ("--gpu sm_80 --shape 4 --call softmax --call log_probs --option dtype=f32", "--dtype"),
    ],
)
def test_bad_requests(words, message, capsys, kernels):
    assert cli.main(["precompile", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not kernels()


@pytest.mark.parametrize("name", ["int8", "f33", "x,y", "3"])
def test_a_bad_result_type_is_told_the_good_ones(name, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(f"precompile --gpu sm_80 --shape 4 --option dtype={name}".split())
    assert "one of f16, bf16, f32, f64" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("--option dtype=f32", lambda x: sl.softmax(x, dtype=torch.float32)),
        ("--option dtype=bf16", lambda x: sl.softmax(x, dtype=torch.bfloat16)),
        ("--option dtype=double", lambda x: sl.softmax(x, dtype=torch.float64)),
        ("--option dtype=f32 --backward", lambda x: sl.softmax(x, dtype=torch.float32)),
        (
            "--call log_probs --option axis=0",
            lambda x: sl.log_probs(x, torch.zeros(8, dtype=torch.int64), axis=0),
        ),
        (
            "--call js_divergence --option beta=0.1 --option softcap=None,30",
            lambda x: sl.js_divergence(x, x + 1, beta=0.1, softcap=(None, 30)),
        ),
        (
            "--call kl_divergence --backward",
            lambda x: sl.kl_divergence(x.clone().requires_grad_(), x).backward(),
        ),
        (
            "--call sample --option top_k=2 --option top_p=0.9 --backward",
            lambda x: sl.sample(x, top_k=3, top_p=0.5),
        ),
        (
            "--call truncated_softmax --option min_p=0.1",
            lambda x: sl.truncated_softmax(x, min_p=0.2),
        ),
        (
            "--call topk_softmax --option k=2 --backward",
            lambda x: sl.topk_softmax(x.requires_grad_(), 2)[0].backward(torch.ones(4, 2)),
        ),
    ],
)
def test_options_compile_what_the_call_needs(kernels, words, call):
    assert cli.main(f"precompile --gpu sm_80 --shape 4,8 --dtype f16 {words}".split()) == 0
    compiled = kernels()
    with sl.prepare("sm_80"):
        call(torch.zeros(4, 8, dtype=torch.float16))
    assert kernels() == compiled


@pytest.mark.gpu
def test_what_a_machine_without_a_gpu_compiled_is_all_that_the_gpu_needs(kernels):
    gpu = torch.cuda.get_device_properties(0)
    script = """
        import contextlib, torch, softlight as sl
        with {block}:
            for shape in [(64, 197), (4, 151936), (1, 1 << 22)]:
                x = torch.zeros(shape, dtype=torch.bfloat16, device={device!r}, requires_grad=True)
                sl.softmax(x).backward(torch.ones_like(x))
    """
    block = f"sl.prepare('sm_{gpu.major}{gpu.minor}:{gpu.multi_processor_count}')"
    run_script(script.format(block=block, device="cpu"), CUDA_VISIBLE_DEVICES="")
    compiled = kernels()
    run_script(script.format(block="contextlib.nullcontext()", device="cuda"))
    assert len(compiled) >= 6
    assert kernels() == compiled
