"""Routes each call to the front end for its arrays' library: PyTorch, JAX, CuPy or NumPy."""
