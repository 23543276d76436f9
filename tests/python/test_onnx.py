"""ONNX's own cases for its three operators, taken from the installed package."""

import importlib

import numpy as np
import pytest
from onnx.backend.test.case import node
from onnx.helper import get_attribute_value

import softlight as sl
from reference import f64

OPERATORS = {
    "Softmax": "softmax",
    "LogSoftmax": "logsoftmax",
    "ReduceLogSumExp": "reduce_log_sum_exp",
}

# Importing a module registers its cases. Collecting them all would take a minute.
with np.errstate(divide="ignore"):
    for module in OPERATORS.values():
        importlib.import_module(f"{node.__name__}.{module}")
CASES = [
    case
    for case in node._NodeTestCases
    if case.model.graph.node[0].op_type in OPERATORS and "_expanded" not in case.name
]


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == set(OPERATORS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, put):
    (operator,) = case.model.graph.node
    attributes = {each.name: get_attribute_value(each) for each in operator.attribute}
    ((inputs, (expected,)),) = case.data_sets
    x = put(inputs[0])
    if operator.op_type == "ReduceLogSumExp":
        axes = tuple(inputs[1].tolist()) if len(inputs) > 1 else ()
        result = sl.logsumexp(x, axes or None, keepdim=attributes.get("keepdims", 1))
    else:
        call = sl.softmax if operator.op_type == "Softmax" else sl.log_softmax
        result = call(x, attributes.get("axis", -1))
    assert (result.dtype, tuple(result.shape)) == (x.dtype, expected.shape)
    np.testing.assert_allclose(f64(result), f64(expected), rtol=case.rtol, atol=case.atol)
