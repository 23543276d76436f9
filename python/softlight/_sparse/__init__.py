"""Softmax over the entries of sparse and nested arrays, and within segments."""
