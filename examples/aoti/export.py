"""Compiles a small model with AOTInductor, for run_package.cpp to run with no Python.

python export.py FOLDER [DEVICE]    writes FOLDER/model.pt2 and FOLDER/inputs.pt
"""

import sys
from pathlib import Path

import torch
from torch import Tensor

import softlight as sl


class Model(torch.nn.Module):
    def forward(self, scores: Tensor, lengths: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        weights = sl.softmax(scores, scale=0.5, softcap=30.0, lengths=lengths, causal=True)
        losses = sl.cross_entropy(scores, target, label_smoothing=0.1, reduction="none")
        # Each row's share of the loss, among the rows that have its target.
        shares = sl.segment_softmax(losses, index=target, num_segments=scores.shape[1])
        return weights, losses, shares


def make_inputs(rows: int, classes: int, device: str) -> tuple[Tensor, ...]:
    return (
        torch.randn(rows, classes, device=device),
        torch.randint(1, classes + 1, (rows,), device=device),
        torch.randint(classes, (rows,), device=device),
    )


def main(folder: str, device: str = "cpu") -> None:
    rows, classes = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    program = torch.export.export(
        Model(), make_inputs(6, 8, device), dynamic_shapes=((rows, classes), (rows,), (rows,))
    )
    torch._inductor.aoti_compile_and_package(program, package_path=f"{folder}/model.pt2")
    torch.save(make_inputs(20, 33, device), Path(folder, "inputs.pt"))


if __name__ == "__main__":
    main(*sys.argv[1:])
