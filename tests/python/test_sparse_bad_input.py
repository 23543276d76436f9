"""What sparse, nested and segment calls refuse, and what bad indices give."""

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import softlight as sl

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS|BS|invariant)")

DENSE = torch.tensor([[1.0, 0], [2, 3]])
ARRAYS = {
    "coo": DENSE.to_sparse,
    "scipy": lambda: scipy.sparse.csr_array(DENSE.numpy()),
    "jagged": lambda: torch.nested.as_nested_tensor([DENSE[0], DENSE[1, :1]], layout=torch.jagged),
}
DENSE_OPTIONS = {
    "bias": DENSE,
    "temperature": DENSE[0],
    "sink": 0.0,
    "mask": DENSE > 0,
    "lengths": [1, 1],
    "softcap": 5.0,
    "causal": True,
    "window": 1,
    "diagonal": 0,
    "dropout": 0.5,
    "seed": 1,
    "out": DENSE,
    "accumulate": True,
    "empty": "nan",
    "batch_invariant": True,
    "return_lse": True,
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_dense_options_and_bad_numbers_are_refused_by_name(kind):
    x = ARRAYS[kind]()
    for name, value in DENSE_OPTIONS.items():
        with pytest.raises(ValueError, match=f"{name}.* was given with a sparse or nested"):
            sl.softmax(x, **{name: value})
    for error, message, options in [
        (IndexError, "dim", {"dim": 2}),
        (IndexError, "dim", {"dim": -3}),
        (ValueError, "dim is None", {"dim": None}),
        (ValueError, "must be one axis", {"dim": (0, 1)}),
        (ValueError, "scale", {"scale": float("inf")}),
        (ValueError, "temperature", {"temperature": -1}),
        (TypeError, "dtype", {"dtype": int}),
    ]:
        with pytest.raises(error, match=message):
            sl.log_softmax(x, **options)
    with pytest.raises(TypeError, match="logsumexp needs a dense array"):
        sl.logsumexp(x)
    with pytest.raises(ValueError, match="got y and x"):
        sl.softmax_backward(x, x, x=x)
    with pytest.raises(ValueError, match="grad"):
        sl.softmax_backward(np.ones((3, 2)) if kind == "scipy" else torch.ones(3, 2), x)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (TypeError, "sparse_bsr", lambda: sl.softmax(DENSE.to_sparse_bsr((1, 1)))),
        (TypeError, "x has dtype torch.complex64", lambda: sl.softmax(DENSE.cfloat().to_sparse())),
        (TypeError, "x has dtype complex64", lambda: sl.softmax(ARRAYS["scipy"]() * 1j)),
        (TypeError, "float32 or float64", lambda: sl.softmax(ARRAYS["scipy"](), dtype="float16")),
        (TypeError, "has type", lambda: sl.softmax_backward(DENSE.numpy(), ARRAYS["coo"]())),
        (TypeError, "layout nested", lambda: sl.softmax(torch.nested.nested_tensor([DENSE]))),
        (TypeError, "grad is sparse", lambda: sl.softmax_backward(ARRAYS["scipy"](), [[1, 1]])),
        (ValueError, "batch axis", lambda: sl.softmax(ARRAYS["jagged"](), 0)),
        (TypeError, "can be prepared", lambda: sl.PreparedPattern(DENSE)),
        (TypeError, "can be prepared", lambda: sl.PreparedPattern(ARRAYS["coo"]()).softmax(DENSE)),
        (TypeError, "values has layout", lambda: sl.segment_softmax(ARRAYS["jagged"](), index=[0])),
        (TypeError, "it must be sparse", lambda: sl.PreparedPattern(DENSE.numpy())),
        (IndexError, "dim", lambda: sl.PreparedPattern(ARRAYS["coo"](), 2)),
        (
            TypeError,
            "another library's",
            lambda: sl.PreparedPattern(ARRAYS["coo"]()).softmax(ARRAYS["scipy"]()),
        ),
        (TypeError, "values has layout", lambda: sl.segment_softmax(ARRAYS["coo"](), index=[0, 0])),
        (TypeError, "values has type", lambda: sl.segment_softmax(ARRAYS["scipy"](), index=[0, 0])),
        (TypeError, "values has dtype", lambda: sl.segment_softmax(DENSE.int(), index=[0, 0])),
        (TypeError, "index has type", lambda: sl.segment_softmax(DENSE, index=np.zeros(2, int))),
    ],
)
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_other_kinds_of_array(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_what_would_not_see_the_kernel_is_refused():
    x = ARRAYS["coo"]().requires_grad_()
    (dx,) = torch.autograd.grad(sl.softmax(x), x, DENSE, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        dx.values().sum().backward()
    with pytest.raises(NotImplementedError, match="under a tracer"):
        make_fx(lambda dense: sl.softmax(dense.to_sparse()))(DENSE)


def test_segment_arguments(put):
    values, index = put(np.ones((3, 2), np.float32)), put(np.array([0, 1, 0]))
    for error, message, options in [
        (ValueError, "neither offsets nor index", {"index": None}),
        (TypeError, "index has dtype", {"index": values[:, 0]}),
        (TypeError, "offsets has dtype", {"offsets": index > 0}),
        (ValueError, "shape", {"index": index[:2]}),
        (ValueError, "shape", {"index": index[:, None]}),
        (ValueError, "offsets", {"offsets": index[:0]}),
        (ValueError, "segments", {"num_segments": -1}),
        (TypeError, "num_segments has type float", {"num_segments": 2.0}),
        (ValueError, "prepared with 2", {"index": sl.PreparedIndex(index, 2), "num_segments": 3}),
        (IndexError, "dim", {"dim": 2}),
        (TypeError, "dim has type NoneType", {"dim": None}),
        (TypeError, "both dim and axis", {"dim": 1, "axis": 1}),
        (TypeError, "log has type str", {"log": "yes"}),
        (ValueError, "scale", {"scale": float("nan")}),
    ]:
        with pytest.raises(error, match=message):
            sl.segment_softmax(values, **{"index": index} | options)


BAD_SEGMENTS = [
    {"index": [0, 0, 2, 1], "num_segments": 2},
    {"index": [0, 0, -1, 1]},
    {"index": [0, 0, -(2**62), 1], "num_segments": 2},
    {"offsets": [0, 2, 4, 3, 4]},
    {"offsets": [0, 2, 2**40, 4]},
    {"offsets": [0, 2, 3]},
]


@pytest.mark.parametrize("segments", BAD_SEGMENTS, ids=str)
def test_bad_segments_raise_on_the_cpu_and_are_nan_on_the_gpu(device, segments):
    values = torch.zeros(4, device=device)
    if device == "cpu":
        with pytest.raises(ValueError, match=f"^{next(iter(segments))} has"):
            sl.segment_softmax(values, **segments)
    else:
        assert sl.segment_softmax(values, **segments)[2:].isnan().any()
    assert sl.segment_softmax(values, offsets=[0, 4]).tolist() == [0.25] * 4


@pytest.mark.parametrize("coalesced", [True, False])
def test_a_coordinate_out_of_range(device, coalesced):
    indices = torch.tensor([[0, 1], [0, 2**40]], device=device)
    x = torch.sparse_coo_tensor(indices, [1.0, 2], (2, 2), device=device, is_coalesced=coalesced)
    if device == "cpu":
        with pytest.raises(ValueError, match=str(2**40)):
            sl.softmax(x, 0)
    else:
        assert sl.softmax(x, 0).values().isnan().any()


def test_scipy_is_not_asked_to_follow_bad_offsets():
    x = ARRAYS["scipy"]()
    x = scipy.sparse.csr_array((x.data, x.indices, [0, 2**30, 3]), shape=(2, 2))
    with pytest.raises(ValueError, match="offsets"):
        sl.softmax(x)


@pytest.mark.gpu
def test_arrays_on_two_devices():
    index = torch.zeros(2, dtype=torch.int64)
    for given in (index, sl.PreparedIndex(index)):
        with pytest.raises(ValueError, match="index is on cpu"):
            sl.segment_softmax(DENSE.cuda(), index=given)
