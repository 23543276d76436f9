"""The values that are recorded for an exported program, to be compared later."""

import torch


def results_and_gradients(program, inputs):
    """The program's results, then each float input's gradient under fixed upstream gradients."""
    inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]
    results = program(*inputs)
    total = sum(
        (each.flatten() * torch.arange(each.numel()).cos()).sum()
        for each in results
        if each.is_floating_point()
    )
    leaves = [each for each in inputs if each.requires_grad]
    return [*results, *torch.autograd.grad(total, leaves)]
