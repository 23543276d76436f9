"""The front end for PyTorch. `calls` is the way in."""
