"""The losses for tracers and transforms. Dynamo traces this file.

The operator gives a loss for each row and PyTorch reduces them, so that a vmap is still one call.
"""

from typing import Any

import torch
from torch import Tensor

from softlight._core.loss import check_terms
from softlight._frontends.torch import ambiguity, saving
from softlight._frontends.torch.kernels import concrete
from softlight._frontends.torch.operands import traced_operand
from softlight._frontends.torch.scores import gather
from softlight._frontends.torch.tensors import check_dense, check_floats
from softlight._loss import operators
from softlight._loss import torch as eager
from softlight._loss.arguments import Arguments, for_operator
from softlight._loss.kernels import refuse_weight_gradient
from softlight._loss.reductions import numerator_and_denominator, reduce_sums
from softlight._loss.terms import Results, Terms, make_request, require_target, resolve_axis


def run(terms: Terms, logits: Tensor, target: Any, weight: Any, score: tuple[Any, ...]) -> Results:
    if not torch.compiler.is_dynamo_compiling():  # there, the operator's schema has to do
        known = Terms._make(concrete(tuple(terms)))
        make_request(known, tuple(concrete(score)))
        check_terms(known)
        if saving.may_run_again_eagerly(logits, target, weight, *score[2:7]):
            return eager.run(terms, logits, target, weight, score, visible=True)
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
    dim = [arguments.terms.dim]
    ambiguity.warn_of_shapes(logits, dim, arguments.scores, score[2], target is not None)
    return by_operator(terms, arguments)[0]


def by_operator(terms: Terms, arguments: Arguments) -> tuple[Results, Tensor, Any]:
    """Also returns the state of the rows, and the denominator of a reduction."""
    out, entropy, lse, state = operators.loss(*arguments.flat())
    target, weight, denominator = arguments.target, arguments.weight, None
    if terms.reduction != "none":
        numerator, denominator = numerator_and_denominator(terms, out, target, weight)
        out = reduce_sums(terms, numerator, denominator).to(out.dtype)
    results = (
        None if target is None else out,
        entropy if terms.entropy else None,
        lse if terms.return_lse else None,
    )
    return results, state, denominator
