"""Registers the module names that softlight 0.1 wrote into pickles, so that these still load."""

import sys
from types import ModuleType

from softlight._families import segments, sparse
from softlight._frontends import patterns

sys.modules["softlight._sparse"] = ModuleType("softlight._sparse")
sys.modules["softlight._sparse.segments"] = segments
sys.modules["softlight._sparse.prepared"] = sparse
sys.modules["softlight._sparse.arguments"] = patterns
