"""The mask that dropout draws."""

from softlight._frontends.dispatch import declares
from softlight._types import A, Like, Seed


@declares("dropout_mask")
def dropout_mask(like: Like[A], p: float, seed: Seed, *, packed: bool = False) -> A:
    """The mask that `softmax(like, dropout=p, seed=seed)` applies. True marks a kept element.

    Args:
        like: An array with the mask's shape, library and device. Its values and strides are unused.
        p: The chance that an element is dropped, from 0 to 1.
        seed: An integer, a `(seed, offset)` pair, or an int64 array of those two.
        packed: Return uint8 bytes on one axis, with element e of the row-major order in bit e % 8
            of byte e // 8. Either form can be given to a call as its `seed`.
    """
