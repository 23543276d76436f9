"""Every causal language model of Transformers, patched and not.

A sample runs by default, and all with SOFTLIGHT_TEST_EFFORT=2. Add `-s` to see the manual's counts.
"""

import collections
import warnings
from unittest import mock

import pytest
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from effort import EFFORT
from softlight.transformers import _attention, _deferred, patch
from tiny_models import CHANGES, assert_same_step, step, tiny

WHOLLY_FUSED = ["llama", "gemma2", "cohere", "granite", "gpt_oss", "gpt2", "bert", "bart", "opt"]
# With other kinds of head and of attention, some of which keep their own code.
SAMPLE = [*WHOLLY_FUSED, "gptj", "mimo_v2_flash", "bloom", "mamba", "granite_swa", "prophetnet"]
SAMPLE += ["minimax_m3_vl_text"]
TYPES = [each for each in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES if EFFORT > 1 or each in SAMPLE]


@pytest.fixture(scope="module")
def counts():
    counts = collections.Counter()
    yield counts
    for (loss, attention), count in sorted(counts.items()):
        print(f"\nloss fused: {loss}, attention fused: {attention}: {count} models", end="")


def working_changes(model_type):
    for changes in CHANGES:
        try:
            if step(tiny(model_type, changes=changes)).loss.isfinite():
                return changes
        except Exception:
            assert model_type not in SAMPLE or changes != CHANGES[-1]
    pytest.skip("it does not train from a tiny config, with no patch")


@pytest.mark.parametrize("model_type", TYPES)
def test_patched_equals_unpatched(model_type, counts):
    changes = working_changes(model_type)
    patched, own = (tiny(model_type, changes=changes) for _ in range(2))
    report = patch(patched)
    with (
        mock.patch.object(_deferred, "cross_entropy", wraps=_deferred.cross_entropy) as loss,
        mock.patch.object(_attention, "fused", wraps=_attention.fused) as attention,
        warnings.catch_warnings(record=True) as warned,
    ):
        warnings.simplefilter("always")
        assert_same_step(patched, own)
    was_stored = any("so they are stored" in str(each.message) for each in warned)
    assert loss.called == ("loss" in report.fused and not was_stored)
    assert attention.called == bool(set(report.fused) - {"loss"})
    assert model_type not in WHOLLY_FUSED or (loss.called and attention.called)
    counts[loss.called, attention.called] += 1
