"""Every way of making a call refuses the same arguments with the same error."""

import re

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import softlight as sl
from effort import thorough


def floats(*shape):
    return np.ones(shape, np.float32)


def integers(*shape):
    return np.zeros(shape, np.int32)


def booleans(*shape):
    return np.ones(shape, bool)


X, CLASSES, IDS = floats(2, 3), integers(2), integers(2)

# For each function: good arguments, and changes to them with the error and the start of its text.
GOOD = {
    "softmax": {"x": X},
    "logsumexp": {"x": X},
    "softmax_backward": {"grad": X, "y": X},
    "dropout_mask": {"like": X, "p": 0.5, "seed": 1},
    "cross_entropy": {"logits": X, "target": CLASSES},
    "log_probs": {"logits": X, "index": CLASSES},
    "kl_divergence": {"logits": X, "target_logits": X},
    "js_divergence": {"logits": X, "target_logits": X},
    "sample": {"logits": X, "seed": 1},
    "truncated_softmax": {"logits": X},
    "topk_softmax": {"x": X, "k": 2},
    "segment_softmax": {"values": X, "index": IDS, "num_segments": 2},
    "segment_softmax_backward": {"grad": X, "y": X, "index": IDS, "num_segments": 2},
}
BAD_SCORES = [
    ({"dim": 2}, IndexError, "dim 2"),
    ({"dim": "1"}, TypeError, "dim has type str"),
    ({"scale": "2"}, TypeError, "scale has type str"),
    ({"softcap": -1.0}, ValueError, "softcap is -1"),
    ({"temperature": -1.0}, ValueError, "temperature is -1"),
    ({"temperature": floats(5)}, ValueError, "temperature has shape"),
    ({"bias": floats(4)}, ValueError, "bias has shape"),
    ({"bias": booleans(3)}, TypeError, "bias has dtype"),
    ({"mask": floats(3)}, TypeError, "mask has dtype"),
    ({"lengths": floats(2)}, TypeError, "lengths has dtype"),
    ({"lengths": integers(5)}, ValueError, "lengths has shape"),
]
BAD_ROW_MASKS = [
    ({"row_mask": booleans(3)}, ValueError, "row_mask has shape"),
    ({"row_mask": integers(2)}, TypeError, "row_mask has dtype"),
]
BAD_SEGMENTS = [
    ({"dim": 2}, IndexError, "dim 2"),
    ({"index": integers(5)}, ValueError, "index"),
    ({"index": floats(2)}, TypeError, "index has dtype"),
    ({"index": None}, ValueError, "got neither offsets nor index"),
    ({"offsets": integers(2, 2), "index": None}, ValueError, "offsets"),
    ({"num_segments": -1}, ValueError, "num_segments"),
]
BAD = {
    "softmax": [
        *BAD_SCORES,
        ({"dim": (0, 0)}, ValueError, "dim"),
        ({"dim": 0, "axis": 1}, TypeError, "got both dim and axis"),
        ({"empty": "one"}, ValueError, "empty is 'one'"),
        ({"dropout": 1.5, "seed": 1}, ValueError, "dropout is 1.5"),
        ({"dropout": 0.5, "seed": booleans(4)}, ValueError, "seed has shape"),
        ({"accumulate": True}, ValueError, "accumulate is set"),
    ],
    "logsumexp": BAD_SCORES[:1],
    "softmax_backward": [
        ({"grad": floats(3, 2)}, ValueError, "grad has shape"),
        ({"x": X}, ValueError, "got y and x"),
        ({"y": None}, ValueError, "got neither y nor x"),
        ({"dropout": 0.5, "seed": 1}, ValueError, "y was given with dropout"),
        ({"softcap": 2.0}, ValueError, "softcap"),
    ],
    "dropout_mask": [
        ({"p": 1.5}, ValueError, "p is 1.5"),
        ({"seed": None}, ValueError, "seed is missing"),
        ({"seed": floats(2)}, TypeError, "seed has dtype"),
    ],
    "cross_entropy": [
        *BAD_SCORES,
        *BAD_ROW_MASKS,
        ({"target": integers(3)}, ValueError, "target has shape"),
        ({"target": booleans(2)}, TypeError, "target has dtype"),
        ({"target": None}, TypeError, "target is None"),
        ({"logits": floats(2, 3, 4)}, ValueError, "dim is missing"),
        ({"weight": floats(4)}, ValueError, "weight has shape"),
        ({"reduction": "max"}, ValueError, "reduction is 'max'"),
        ({"label_smoothing": 2.0}, ValueError, "label_smoothing is 2"),
    ],
    "log_probs": [
        ({"dim": 2}, IndexError, "dim 2"),
        ({"index": integers(3)}, ValueError, "has shape"),
        ({"index": floats(2)}, TypeError, "index has dtype"),
        *BAD_ROW_MASKS,
    ],
    "kl_divergence": [
        *BAD_SCORES,
        *BAD_ROW_MASKS,
        ({"target_logits": floats(1, 3)}, ValueError, "target_logits has shape"),
        ({"target_logits": None}, TypeError, "target_logits is None"),
        ({"dim": 0, "axis": 1}, TypeError, "got both dim and axis"),
        ({"reduction": "batchmean"}, ValueError, "reduction is 'batchmean'"),
        ({"scale": (1.0, 2.0, 3.0)}, ValueError, "scale has 3 values"),
        ({"softcap": (None, -1.0)}, ValueError, "softcap is -1"),
        ({"temperature": 0.0}, ValueError, "temperature is 0"),
    ],
    "js_divergence": [({"beta": 1.5}, ValueError, "beta is 1.5")],
    "sample": [
        *BAD_SCORES,
        ({"seed": floats(2)}, TypeError, "seed has dtype"),
        ({"seed": booleans(2, 3)}, TypeError, "seed has dtype"),
        ({"return_log_prob": "all"}, ValueError, "return_log_prob is 'all'"),
        ({"logits": floats(2, 33), "mask": integers(2, 1)}, ValueError, "it needs 2 words"),
        ({"dim": 0, "mask": integers(1)}, ValueError, "words along the axis of the classes"),
    ],
    "truncated_softmax": [
        ({"top_k": 2.0}, TypeError, "top_k has type float"),
        ({"top_k": floats(2)}, TypeError, "top_k has dtype"),
        ({"top_k": integers(3)}, ValueError, "top_k has shape"),
        ({"top_p": np.nan}, ValueError, "top_p is nan"),
        ({"min_p": floats(2, 3)}, ValueError, "min_p has shape"),
        ({"dim": (0, 1)}, TypeError, "it must be one integer"),
    ],
    "topk_softmax": [
        ({"k": 0}, ValueError, "k is 0; with 3 classes"),
        ({"k": 4}, ValueError, "k is 4; with 3 classes"),
        ({"x": floats(1, 1)}, ValueError, "k is 2; with 1 classes"),
        ({"x": floats(2000), "k": 1025}, ValueError, "from 1 to 1024"),
        ({"x": floats()}, ValueError, "0 axes of x"),
        ({"k": None}, TypeError, "k has type NoneType"),
        ({"temperature": 0.0}, ValueError, "temperature is 0"),
    ],
    "segment_softmax": BAD_SEGMENTS,
    "segment_softmax_backward": [
        *BAD_SEGMENTS,
        ({"grad": floats(3, 2)}, ValueError, "grad has shape"),
    ],
}


def tensors(arrays, device="cpu"):
    return {name: torch.tensor(array, device=device) for name, array in arrays.items()}


def on_fake_tensors(call, arrays):
    given = tensors(arrays)
    with FakeTensorMode() as mode:
        call({name: mode.from_tensor(tensor) for name, tensor in given.items()})


def under_vmap(call, arrays):
    torch.vmap(call)({name: torch.stack([each] * 7) for name, each in tensors(arrays).items()})


def compiled(call, arrays):
    torch.compiler.reset()
    torch.compile(call, backend="eager")(tensors(arrays))


def in_jax(call, arrays):
    from jax_support import jax

    jax.eval_shape(call, arrays)


WAYS = {
    "eager": lambda call, arrays: call(tensors(arrays)),
    "meta": lambda call, arrays: call(tensors(arrays, "meta")),
    "fake": on_fake_tensors,
    "vmap": under_vmap,
    "compiled": compiled,
    "jax": in_jax,
}


def split(name, changes):
    """A function of the arrays alone, and those."""
    given, function = GOOD[name] | changes, getattr(sl, name)
    arrays = {key: value for key, value in given.items() if isinstance(value, np.ndarray)}
    others = {key: value for key, value in given.items() if key not in arrays}
    return lambda arrays: function(**arrays, **others), arrays


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", GOOD)
def test_the_good_arguments_are_taken(name, way):
    WAYS[way](*split(name, {}))


@pytest.mark.parametrize(
    ("name", "changes", "error", "words", "way"),
    [
        pytest.param(
            *(name, *case, way),
            id=f"{name}-{'-'.join(case[0])}-{way}",
            marks=thorough if way == "compiled" and at % 8 else (),  # Dynamo is slow to fail
        )
        for name, cases in BAD.items()
        for at, case in enumerate(cases)
        for way in WAYS
    ],
)
def test_the_error_is_numpys(name, changes, error, words, way):
    call, arrays = split(name, changes)
    with pytest.raises(error, match=re.escape(words)) as expected:
        call(arrays)
    # Dynamo wraps what a fake kernel raises.
    wrapper = (torch._dynamo.exc.TorchRuntimeError,) if way == "compiled" else ()
    with pytest.raises((error, *wrapper)) as found:
        WAYS[way](call, arrays)
    text = str(found.value).replace("dtype torch.", "dtype ")
    if found.type in wrapper:
        assert repr(expected.value) in text
    else:
        assert (found.type, text) == (expected.type, str(expected.value))
