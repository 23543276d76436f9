"""What the switch serves on this PyTorch."""

import pytest
import torch

import softlight as sl

# Tensors with named axes can bypass softlight's logsumexp only through the private parts of 2.11.
SERVES_LOGSUMEXP = not hasattr(torch.Tensor, "names") or (
    sl._core.torch.has_internals() and torch.__version__.startswith("2.11.")
)
needs_logsumexp = pytest.mark.skipif(not SERVES_LOGSUMEXP, reason="logsumexp stays PyTorch's here")
