"""Measures the accelerator: its speed, its size and its training."""
