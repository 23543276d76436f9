"""The losses for tracers and transforms. Dynamo traces this file.

The operator gives a loss for each row and PyTorch reduces them, so that a vmap is still one call.
"""

from typing import Any

import torch
from torch import Tensor

from softlight._core.loss import check_terms
from softlight._loss import operators
from softlight._loss.arguments import for_operator
from softlight._loss.kernels import refuse_weight_gradient
from softlight._loss.reductions import numerator_and_denominator, reduce_sums
from softlight._loss.terms import Results, Terms, make_request, require_target, resolve_axis
from softlight._torch.kernels import concrete
from softlight._torch.operands import traced_operand
from softlight._torch.scores import gather
from softlight._torch.tensors import check_dense, check_floats


def run(terms: Terms, logits: Tensor, target: Any, weight: Any, score: tuple[Any, ...]) -> Results:
    if not torch.compiler.is_dynamo_compiling():  # there, the operator's schema has to do
        known = Terms._make(concrete(tuple(terms)))
        make_request(known, tuple(concrete(score)))
        check_terms(known)
    elif terms.reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is {terms.reduction!r}; it must be 'mean', 'sum' or 'none'")
    check_dense(logits, "logits")
    check_floats(logits, "logits")
    resolve_axis(terms.dim, logits.ndim)
    name = require_target(terms, target)
    target = None if target is None else traced_operand(target, name, logits)
    weight = None if weight is None else traced_operand(weight, "weight", logits)
    refuse_weight_gradient(weight)

    arguments = for_operator(terms, (logits, target, weight), gather(logits, score))
    out, entropy, lse, _ = operators.loss(*arguments.flat())
    if terms.reduction != "none":
        sums = numerator_and_denominator(terms, out, target, weight)
        out = reduce_sums(terms, *sums).to(out.dtype)
    return (
        None if target is None else out,
        entropy if terms.entropy else None,
        lse if terms.return_lse else None,
    )
