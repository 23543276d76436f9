"""Tests that repeat what others show run only with SOFTLIGHT_TEST_EFFORT=2."""

import os

import pytest

EFFORT = int(os.environ.get("SOFTLIGHT_TEST_EFFORT", "1"))
thorough = pytest.mark.skipif(EFFORT < 2, reason="needs SOFTLIGHT_TEST_EFFORT=2")


def sampled(cases, *usual):
    """All `cases` as parameters, of which only the `usual` ones run by default."""
    assert set(usual) <= set(cases)
    return [pytest.param(each, marks=() if each in usual else thorough) for each in cases]
