"""The front end for PyTorch. Its entry point is `calls`."""
