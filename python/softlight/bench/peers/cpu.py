"""ONNX Runtime, JAX and SciPy on the CPU."""

from typing import Any

import numpy as np

from softlight.bench.arrays import Case
from softlight.bench.peers.library import Refused
from softlight.bench.timing import Call


def _scale(case: Case) -> float:
    attention = case.workload.attention
    if attention and (attention.causal or attention.dropout or case.workload.train):
        raise Refused("only a scale and biases")
    return attention.scale if attention else 1.0


def _scores(scale: float, x: Any, *biases: Any) -> Any:
    return sum(biases, x if scale == 1 else x * scale)


def _numpy_inputs(case: Case) -> list[Any]:
    if case.workload.backward:
        raise Refused("no backward call")
    if case.workload.dtype == "bf16":
        raise Refused("no bf16")
    return [array.detach().numpy() for array in case.inputs]


def onnxruntime(case: Case) -> Call:
    import onnxruntime as ort
    from onnx import helper, numpy_helper

    workload = case.workload
    scale = _scale(case)
    x, *biases = _numpy_inputs(case)
    steps = [("Mul", np.array(scale, x.dtype))] if scale != 1 else []
    steps += [("Add", bias) for bias in biases]
    names = ["x", *(f"scores{step}" for step in range(len(steps)))]
    nodes = [
        helper.make_node(kind, [names[step], f"operand{step}"], [names[step + 1]])
        for step, (kind, _) in enumerate(steps)
    ]
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    operator = "LogSoftmax" if workload.log else "Softmax"
    graph = helper.make_graph(
        [*nodes, helper.make_node(operator, [names[-1]], ["y"], axis=workload.dim)],
        operator,
        [helper.make_tensor_value_info("x", element, x.shape)],
        [helper.make_tensor_value_info("y", element, x.shape)],
        [numpy_helper.from_array(array, f"operand{step}") for step, (_, array) in enumerate(steps)],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    options = ort.SessionOptions()
    options.intra_op_num_threads = workload.threads
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, x.dtype, x.shape, case.out.data_ptr())

    def run() -> object:
        session.run_with_iobinding(binding)
        return case.out

    return run


def jax(case: Case) -> Call:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    workload = case.workload
    scale = _scale(case)

    def compute(_: Any, *arrays: Any) -> Any:
        if not workload.backward:
            function = jax.nn.log_softmax if workload.log else jax.nn.softmax
            return function(_scores(scale, *arrays), workload.dim)
        grad, y = arrays
        if workload.log:
            return grad - jax.numpy.exp(y) * grad.sum(workload.dim, keepdims=True)
        return y * (grad - (grad * y).sum(workload.dim, keepdims=True))

    # Donating the last result is JAX's way to have the output allocated beforehand.
    kernel = jax.jit(compute, donate_argnums=0, keep_unused=True)
    inputs = [jax.numpy.from_dlpack(array.contiguous()) for array in case.inputs]
    result = jax.numpy.zeros_like(inputs[0])

    def run() -> object:
        nonlocal result
        result = kernel(result, *inputs).block_until_ready()
        return result

    return run


def scipy(case: Case) -> Call:
    from scipy import special

    function = special.log_softmax if case.workload.log else special.softmax
    scale, inputs = _scale(case), _numpy_inputs(case)
    return lambda: function(_scores(scale, *inputs), case.workload.dim)
