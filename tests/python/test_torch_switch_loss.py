"""PyTorch's cross-entropy under the switch."""

import weakref

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import softlight as sl
from fresh_process import run_script


def on_and_off(call):
    theirs = call()
    with sl.torch.enable():
        return call(), theirs


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("soft", [False, True])
def test_the_gradient_has_pytorchs_strides(device, soft, create_graph):
    image = torch.randn(2, 4, 3, 5, device=device)
    layouts = image.to(memory_format=torch.channels_last), image[0].mT, image[:, :-1]

    def call():
        results = []
        for logits in layouts:
            x = logits.detach().requires_grad_()
            target = logits.softmax(1) if soft else logits.argmin(1)
            loss = functional.cross_entropy(x, target, reduction="none")
            results += loss, *torch.autograd.grad(loss.sum(), x, create_graph=create_graph)
        return results

    sl.torch.stats(reset=True)
    assert_close(*on_and_off(call), check_stride=True)
    assert sl.torch.stats()["cross_entropy"] == {"softlight": len(layouts), "pytorch": 0}


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("classes", [[0, 1, 2], [3, 1, 2], [-100, 1, 2], [-100] * 3], ids=str)
def test_special_values(device, classes, smoothing):
    target = torch.tensor(classes, device=device)
    rest = torch.randn(2, 4, device=device)
    rows = [[each, 0, 1, 2] for each in (0.0, -torch.inf, torch.inf, torch.nan)]

    def call():
        results = []
        for row in (*rows, [-torch.inf] * 4):
            x = torch.cat([rest.new_tensor([row]), rest]).requires_grad_()
            loss = functional.cross_entropy(x, target, label_smoothing=smoothing)
            loss /= 2  # in place, as loops that accumulate gradients do
            results += loss, *torch.autograd.grad(loss, x)
        return results

    assert_close(*on_and_off(call), equal_nan=True)


@pytest.mark.parametrize("smoothing", [0.0, 0.1, 1.0])
@pytest.mark.parametrize("weight", [[1.0, 1, 1], [0.0, 1, 2]], ids=str)
@pytest.mark.parametrize("target", [[0, 1], [[0, 0.5, 0.5], [0.2, 0.8, 0]]], ids=str)
def test_a_weight_of_zero_on_minus_infinity(device, target, weight, smoothing):
    def call():
        x = torch.tensor([[-torch.inf, 0, 1]] * 2, device=device, requires_grad=True)
        given = torch.tensor(target, device=device), torch.tensor(weight, device=device)
        loss = functional.cross_entropy(x, *given, reduction="none", label_smoothing=smoothing)
        return loss, *torch.autograd.grad(loss.sum(), x)

    assert_close(*on_and_off(call), equal_nan=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_tracers_make_the_same_graphs(device):
    model = torch.nn.CrossEntropyLoss()
    inputs = torch.randn(3, 4, device=device), torch.arange(3, device=device)

    def operators():
        graphs = [torch.export.export(model, inputs).run_decompositions().graph]
        with torch.inference_mode():
            trace = torch.fx.experimental.proxy_tensor.make_fx(model)
            graphs.append(trace(*map(torch.clone, inputs)).graph)
        return [[str(node.target) for node in graph.nodes] for graph in graphs]

    ours, theirs = on_and_off(operators)
    assert ours == theirs


def test_inference_leaves_to_pytorch_what_is_not_served(device):
    sl.torch.stats(reset=True)
    with torch.inference_mode():
        x, target = torch.randn(3, 4, device=device), torch.arange(3, device=device)
        assert_close(*on_and_off(lambda: functional.cross_entropy(x, target.byte())))
        with sl.torch.enable():
            assert functional.cross_entropy(x.to("meta"), target.to("meta")).is_meta
    assert sl.torch.stats()["cross_entropy"] == {"softlight": 0, "pytorch": 2}


def test_a_failure_above_autograd_leaves_the_call_to_pytorch():
    run_script(
        """
        import pytest, torch, softlight as sl
        from unittest import mock

        x, target = torch.randn(3, 4, dtype=torch.bfloat16), torch.arange(3)
        theirs = torch.nn.functional.cross_entropy(x, target)
        # The switch's last step for 16-bit logits.
        failing = mock.patch.object(torch.Tensor, "to", side_effect=RuntimeError("no memory"))
        with sl.torch.enable(), failing, pytest.warns(UserWarning, match="PyTorch: no memory"):
            ours = torch.nn.functional.cross_entropy(x, target)
        torch.testing.assert_close(ours, theirs)
        assert sl.torch.stats()["cross_entropy"] == {"softlight": 0, "pytorch": 1}
        """
    )


def test_what_a_signals_handler_raises_is_not_lost():
    run_script(
        """
        import pytest, time, torch, softlight as sl
        from unittest import mock

        x, target = torch.randn(3, 4, dtype=torch.bfloat16), torch.arange(3)
        for raised in (SystemExit(3), KeyboardInterrupt(), TimeoutError("late")):
            # As if the signal came in the switch's last step for 16-bit logits.
            stopped = mock.patch.object(torch.Tensor, "to", side_effect=raised)
            with sl.torch.enable(), stopped, pytest.raises(type(raised)) as caught:
                torch.nn.functional.cross_entropy(x, target)
                time.sleep(0.01)
            assert caught.value is raised
        """
    )


@pytest.mark.parametrize("served", [True, False])
def test_a_loss_keeps_none_of_its_tensors(device, served):
    x, weight = torch.randn(3, 4, device=device, requires_grad=True), torch.rand(4, device=device)
    target = torch.arange(3, device=device, dtype=torch.int64 if served else torch.uint8)
    with sl.torch.enable():
        loss = functional.cross_entropy(x, target, weight)
    alive = [weakref.ref(each) for each in (x, target, weight, loss)]
    del x, target, weight, loss
    assert [each() for each in alive] == [None] * 4


def test_a_second_derivative_needs_no_direct_call_first():
    run_script(
        """
        import torch
        import softlight as sl

        x = torch.randn(64, 5000, requires_grad=True)

        def curvature():
            loss = torch.nn.functional.cross_entropy(x, x.argmax(1), reduction="sum")
            (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
            return torch.autograd.grad(gradient.square().sum(), x)

        expected = curvature()
        with sl.torch.enable():
            torch.testing.assert_close(curvature(), expected)
        assert sl.torch.stats()["cross_entropy"]["softlight"] == 1
        """
    )
