"""Records the installed softlight in a new folder beside this file, named for its version.

Run it once, at a release, after `make test-build`. It needs GCC.

    .venv/bin/python tests/released/record.py build/test/lib/libsoftlight.so

The tests take up every such folder. Never change one that has been released.
"""

import json
import pickle
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import scipy.sparse
import torch

import softlight as sl

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/python"))


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def record_python(folder):
    import interfaces

    write(folder / "signatures.txt", map("".join, interfaces.signatures().items()))
    write(folder / "flags.txt", interfaces.flags())
    write(folder / "schemas.txt", interfaces.schemas())


def record_library(folder, library):
    table = output_of("nm", "--dynamic", "--defined-only", library)
    write(folder / "symbols.txt", sorted(line.split()[-1] for line in table.splitlines()))

    headers = sorted(ROOT.glob("include/softlight/*.h"))
    text = re.sub(r"(?s)/\*.*?\*/", "", "".join(header.read_text() for header in headers))
    program = [f'#include "{header}"' for header in headers]
    program += ["#include <stdio.h>", "int main(void) {", *layout_statements(text), "}"]
    with tempfile.TemporaryDirectory() as work:
        write(Path(work, "layout.c"), program)
        output_of("gcc", f"-I{ROOT}/include", "-aux-info", "prototypes", "layout.c", cwd=work)
        write(folder / "layout.inc", output_of("./a.out", cwd=work).splitlines())
        prototypes = Path(work, "prototypes").read_text()
    write(folder / "prototypes.inc", re.findall(r"include/softlight/.*\*/ extern (.*)", prototypes))


def layout_statements(headers):
    for name in re.findall(r"\b(SL_\w+) =", headers):
        yield f'printf("CONSTANT({name}, %d)\\n", {name});'
    for struct, body in re.findall(r"(?s)typedef struct (\w+) \{(.*?)\} \1;", headers):
        kind = "GROWING" if body.split(";")[0].split() == ["size_t", "size"] else "FIXED"
        yield f'printf("{kind}({struct}, %zu)\\n", sizeof({struct}));'
        for field in fields(body):
            numbers = f"offsetof({struct}, {field}), sizeof((({struct}*)0)->{field})"
            yield f'printf("FIELD({struct}, {field}, %zu, %zu)\\n", {numbers});'


def fields(body):
    for inner, outer, plain in re.findall(r"(?s)struct \{(.*?)\} (\w+);|([^;{]+);", body):
        if outer:
            yield from (f"{outer}.{name}" for name in fields(inner))
        else:
            yield re.search(r"(\w+)(\)\(|\[|$)", plain)[1]


def record_benchmark(folder):
    from softlight.bench.peers import PEER_NAMES
    from softlight.bench.suites import SUITES

    path, bench = folder / "bench.json", [sys.executable, "-m", "softlight", "bench"]
    output_of(*bench, "cpu", "-k", "(4096, 128)", "--peers", "pytorch,scipy", "--json", path)
    document = json.loads(path.read_text())
    machine = document["machine"]
    machine["system"] = "Linux"
    machine["softlight"] = {k: v for k, v in machine["softlight"].items() if "/" not in v}
    write(path, [json.dumps(document)])
    write(folder / "bench.md", output_of(*bench, "--from", path).splitlines())
    write(folder / "bench_names.txt", [" ".join(SUITES), ",".join(PEER_NAMES)])


def dense(x, bias, temperature, sink, grad, mask, lengths, seed):
    scores = {"scale": 0.5, "softcap": 3.0, "bias": [bias, x[0]], "mask": mask, "lengths": lengths}
    rows = {"temperature": temperature.exp(), "sink": sink}
    y, lse = sl.softmax(x, **scores, **rows, dropout=0.25, seed=seed, return_lse=True)
    band = {"causal": True, "window": 2, "diagonal": 1, "temperature": 0.7, "sink": 0.25}
    return (
        y,
        lse,
        sl.softmin(x, **band, dropout=0.5, seed=(3, 4), empty="nan", batch_invariant=True),
        sl.log_softmax(x, (0, 2), dtype=torch.float64),
        sl.logsumexp(x, 1, keepdim=True),
        sl.softmax_backward(grad, x=x, **scores, **rows, dropout=0.25, seed=seed),
        sl.log_softmax_backward(grad, sl.log_softmax(x)),
        sl.dropout_mask(x, 0.25, seed),
        sl.dropout_mask(x, 0.5, (3, 4), packed=True),
    )


def losses(logits, soft, target, index):
    options = {"weight": [1.0, 2.0, 0.5, 1.0], "label_smoothing": 0.1, "z_loss": 0.01}
    return (
        *sl.cross_entropy(logits, target, ignore_index=-1, return_lse=True, **options),
        sl.cross_entropy(logits, soft.softmax(-1), reduction="none", scale=2.0, softcap=5.0),
        *sl.log_probs(logits, index, temperature=0.7, entropy=True),
    )


def loss_gradient(logits, grad, target):
    """Only autograd calls `loss_backward`, so it reaches a program through a traced gradient."""
    losses = sl.cross_entropy(logits, target, ignore_index=-1, reduction="none", z_loss=0.01)
    return torch.autograd.grad(losses, logits, grad, create_graph=True)


def segments(values, grad, index, offsets):
    y = sl.segment_softmax(values, index=index, num_segments=3, scale=0.5)
    logs = sl.segment_softmax(values.T, offsets=offsets, dim=1, log=True)
    return (
        y,
        logs,
        sl.segment_softmax(values, index=PREPARED),
        sl.segment_softmax_backward(grad, y, index=index, scale=0.5),
        sl.segment_softmax_backward(grad.T, logs, offsets=offsets, dim=1, log=True),
    )


INDEX = [2, 0, 2, 2, 0]
PREPARED = sl.PreparedIndex(torch.tensor(INDEX), 3)


class Program(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def record_programs(folder):
    from torch.fx.experimental.proxy_tensor import make_fx

    from exported import results_and_gradients

    def floats(*shapes):
        return [torch.randn(shape).requires_grad_() for shape in shapes]

    torch.manual_seed(0)
    tensor, target = torch.tensor, torch.tensor([3, -1, 0])
    exclusions = tensor([True, False, True, True]), tensor([[4], [3]])
    for function, *inputs in (
        (dense, *floats((2, 3, 4), 4, (2, 3), (2, 3), (2, 3, 4)), *exclusions, tensor([1, 2])),
        (losses, *floats((3, 4), (3, 4)), target, tensor([[0, 1], [2, 2], [3, 0]])),
        (loss_gradient, *floats((3, 4), 3), target),
        (segments, *floats((5, 2), (5, 2)), tensor(INDEX), tensor([0, 2, 2, 5])),
    ):
        traced = make_fx(function)(*inputs) if function is loss_gradient else function
        program = torch.export.export(Program(traced), tuple(inputs))
        for node in program.graph.nodes:  # the rest names source files
            node.meta = {"val": node.meta.get("val")}
        expected = json.dumps([each.tolist() for each in results_and_gradients(function, inputs)])
        path = folder / f"{function.__name__}.pt2"
        torch.export.save(program, path, extra_files={"expected.json": expected})
        with zipfile.ZipFile(path) as archive:
            assert not any(b".py" in archive.read(name) for name in archive.namelist())


def record_pickles(folder):
    """Each holds a prepared object, and then the arguments that it was made from."""
    matrix = np.array([[1, 0, 2], [0, 0, 0], [3, 4, 5]], np.float32)
    dense = torch.from_numpy(matrix)
    for name, kind, *arguments in (
        ("index_numpy", sl.PreparedIndex, np.array(INDEX), None),
        ("index_torch", sl.PreparedIndex, torch.tensor(INDEX), 3),
        ("pattern_scipy_coo", sl.PreparedPattern, scipy.sparse.coo_array(matrix), -1),
        ("pattern_scipy_csr", sl.PreparedPattern, scipy.sparse.csr_array(matrix), 0),
        ("pattern_torch_coo", sl.PreparedPattern, dense.to_sparse(), 0),
        ("pattern_torch_csc", sl.PreparedPattern, dense.to_sparse_csc(), 1),
    ):
        (folder / f"{name}.pickle").write_bytes(pickle.dumps((kind(*arguments), *arguments)))


if __name__ == "__main__":
    (library,) = sys.argv[1:]
    release = Path(__file__).with_name(sl.__version__)
    release.mkdir()
    record_library(release, library)
    for record in (record_python, record_programs, record_pickles, record_benchmark):
        record(release)
