"""Capsule batch norm, fused with the shortcut and the ReLU that follow it."""
