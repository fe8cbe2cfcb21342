"""Tensors and other values, and their conversion for the core."""
