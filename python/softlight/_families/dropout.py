"""The mask that dropout draws."""

from softlight import _routes
from softlight._types import Array, Seed


def dropout_mask(like: Array, p: float, seed: Seed, *, packed: bool = False) -> Array:
    """The mask of `softmax(like, dropout=p, seed=seed)`. True is kept.

    Args:
        like: Gives the shape, the library and the device. Its values and strides do not matter.
        p: The chance that an element is dropped, from 0 to 1.
        seed: An integer, a `(seed, offset)` pair, or an int64 array of those two.
        packed: Return uint8 bytes on one axis, with element e of the row-major order in bit e % 8
            of byte e // 8. Either form can be given to a call as its `seed`.
    """
    return _routes.dropout_mask(like, p, seed, packed)
