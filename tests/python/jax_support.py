"""JAX for the tests. Import it from here, so that it is set up before it starts."""

import os

import pytest

# It would take most of the GPU's memory, which PyTorch needs too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax", minversion="0.10")
jax.config.update("jax_num_cpu_devices", 2)
jnp = jax.numpy
QUICK = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):
    QUICK["xla_cpu_use_fusion_emitters"] = False


def quick_jit(function):
    """For a large program on small arrays, which takes longer to optimise than to run."""
    return jax.jit(function, compiler_options=QUICK)


@pytest.fixture(autouse=True, params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def jax_device(request):
    """Runs each test of the module that imports it on each of JAX's devices."""
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("JAX has no CUDA plugin")
    with jax.default_device(device):
        yield device
