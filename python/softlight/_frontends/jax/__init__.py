"""The front end for JAX arrays and tracers."""
