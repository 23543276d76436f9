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


def test_only_an_attention_mask_is_sent_to_bias():
    x, flags = torch.zeros(2, 2), torch.ones(2)
    with pytest.raises(TypeError, match="an additive mask goes in bias"):
        sl.softmax(x, mask=flags)
    with pytest.raises(TypeError, match=r"row_mask .* with True for included$"):
        sl.cross_entropy(x, [0, 0], row_mask=flags)


def test_a_window_with_a_side_missing():
    with pytest.raises(TypeError, match="a side of window has type NoneType"):
        sl.softmax(torch.zeros(2, 2), window=(1, None))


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
        from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
        from torch.distributed.tensor.experimental import register_sharding

        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        plain = torch.zeros(2, 2)
        x = distribute_tensor(plain, DeviceMesh("cpu", [0]))
        for name, call in {
            "x": lambda: sl.softmax(x),
            "bias": lambda: sl.logsumexp(plain, bias=x),
            "logits": lambda: sl.cross_entropy(x, [0, 0]),
            "values": lambda: sl.segment_softmax(x, index=[0, 0]),
        }.items():
            with pytest.raises(TypeError, match=f"{name} is a DTensor.*softlight.distributed"):
                call()
        with pytest.raises(TypeError, match="FSDP2, make the call inside its module's forward"):
            sl.linear_cross_entropy(plain, x, torch.tensor([0, 0]))

        with pytest.warns(UserWarning, match="sink has shape") as caught:
            scores = distribute_tensor(torch.zeros(2, 2, 3), x.device_mesh)
            softlight.distributed.softmax(scores, sink=torch.zeros(2, 1))
        assert sum("sink" in str(each.message) for each in caught) == 1

        @register_sharding(torch.ops.softlight.softmax.default)
        def own_rule(x, *others):
            return [([Shard(0), Replicate()], [Shard(0), *[None] * len(others)])]

        @register_sharding(torch.ops.softlight.softmax_backward.default)
        def own_backward_rule(grad, y, *others):
            return [([Shard(0), *[Replicate()] * 4], [Shard(0)] * 2 + [None] * len(others))]

        rows = distribute_tensor(plain, x.device_mesh, [Shard(0)]).requires_grad_()
        y = sl.softmax(rows)
        assert (y.placements, y.full_tensor().tolist()) == ((Shard(0),), [[0.5, 0.5]] * 2)
        y.backward(distribute_tensor(torch.eye(2), x.device_mesh, [Shard(0)]))
        assert rows.grad.full_tensor().tolist() == [[0.25, -0.25], [-0.25, 0.25]]
        dist.destroy_process_group()
        """,
        GLOO_SOCKET_IFNAME="lo",
    )
