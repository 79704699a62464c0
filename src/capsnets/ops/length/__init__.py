"""Capsule lengths, and the squashes that bound them."""
