"""Eager attention with one fused softmax. Dynamo can trace this."""

from typing import Any, NamedTuple

from torch import Tensor

from softlight._families.softmax import softmax


class Terms(NamedTuple):
    """What a model's own attention takes into account."""

    keywords: tuple[str, ...] = ()
    module_sinks: bool = False
    upcasts: bool = False  # it multiplies queries and keys in f32


def fused(
    terms: Terms,
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    keywords: dict[str, Any],
) -> tuple[Tensor, Tensor]:
    given = {name: keywords.get(name) for name in terms.keywords}
    sinks = given.get("sinks")
    if terms.module_sinks and module.sinks is not None:
        sinks = module.sinks.reshape(1, -1, 1, 1)
    if terms.upcasts:
        query, key = query.float(), key.float()
    # The mask stays additive: a row that is wholly padding is then uniform, as in the model's own.
    biases = [each for each in (given.get("position_bias"), mask) if each is not None]
    weights = softmax(
        _grouped_product(query, key.mT),
        scale=keywords["scaling"],
        softcap=given.get("softcap"),
        bias=biases or None,
        sink=sinks,
        dropout=(given.get("dropout") or 0.0) if module.training else 0.0,
        dtype=value.dtype,
    )
    return _grouped_product(weights, value).transpose(1, 2).contiguous(), weights


def _grouped_product(rows: Tensor, shared: Tensor) -> Tensor:
    """Heads that share keys or values become more rows of one product, so nothing is repeated."""
    batch, heads, queries, features = rows.shape
    groups = shared.shape[1]
    product = rows.reshape(batch, groups, heads // groups * queries, features) @ shared
    return product.view(batch, heads, queries, shared.shape[-1])
