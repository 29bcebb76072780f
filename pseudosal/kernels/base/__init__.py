"""Utilities used by all kernels: arrays, color, logits and JIT compilation."""
