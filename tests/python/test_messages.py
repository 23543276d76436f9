"""A common mistake gets an error that names its cause and what to do."""

import numpy as np
import pytest
import torch

import softlight as sl
from fresh_process import run_script


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("scale", [torch.ones(()), np.ones(3), [1.0]], ids=type)
def test_scale_as_an_array(scale, device):
    x, classes = torch.zeros(2, 3, device=device), [0, 0]
    for call in (
        lambda: sl.softmax(x, scale=scale),
        lambda: sl.cross_entropy(x, classes, scale=scale),
        lambda: sl.segment_softmax(x, index=classes, scale=scale),
    ):
        with pytest.raises(TypeError, match=r"scale has type .*float\(scale\).*temperature"):
            call()


@pytest.mark.parametrize("x", [np.zeros(3), torch.zeros(3), torch.zeros(3, device="meta")], ids=str)
@pytest.mark.parametrize(
    ("generator", "remedy"),
    [(torch.Generator(), r"torch\.randint"), (np.random.default_rng(0), r"g\.integers")],
    ids=["torch", "numpy"],
)
def test_a_generator_as_the_seed(x, generator, remedy):
    with pytest.raises(TypeError, match=f"seed has type .*Generator; .*{remedy}"):
        sl.softmax(x, dropout=0.5, seed=generator)
    with pytest.raises(TypeError, match=f"seed has type .*Generator; .*{remedy}"):
        sl.dropout_mask(x, 0.5, generator)


class DataFrame:
    """As much of pandas' as a call looks at."""

    shape, ndim = (1, 2), 2

    def to_numpy(self):
        return np.ones(self.shape)


def test_a_table():
    frame = DataFrame()
    for name, call in {
        "x": lambda: sl.softmax(frame, temperature=[1.0]),
        "bias": lambda: sl.softmax([[1, 2]], bias=frame),
        "logits": lambda: sl.cross_entropy(frame, [0]),
        "values": lambda: sl.segment_softmax(frame, index=[0]),
    }.items():
        with pytest.raises(TypeError, match=rf"has type DataFrame; .* {name}\.to_numpy\(\)"):
            call()


def test_what_is_said_of_dtensors():
    run_script(
        """
        import pytest, torch, torch.distributed as dist, softlight as sl, softlight.distributed
        from torch.distributed.tensor import DeviceMesh, distribute_tensor

        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        plain = torch.zeros(2, 2)
        x = distribute_tensor(plain, DeviceMesh("cpu", [0]))
        for name, call in {
            "x": lambda: sl.softmax(x),
            "bias": lambda: sl.logsumexp(plain, bias=x),
            "logits": lambda: sl.cross_entropy(x, [0, 0]),
            "values": lambda: sl.segment_softmax(x, index=[0, 0]),
        }.items():
            with pytest.raises(TypeError, match=f"{name} is a DTensor; softlight.distributed"):
                call()

        with pytest.warns(UserWarning, match="sink has shape") as caught:
            scores = distribute_tensor(torch.zeros(2, 2, 3), x.device_mesh)
            softlight.distributed.softmax(scores, sink=torch.zeros(2, 1))
        assert sum("sink" in str(each.message) for each in caught) == 1
        dist.destroy_process_group()
        """,
        GLOO_SOCKET_IFNAME="lo",
    )
