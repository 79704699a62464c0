"""Boxes around objects, each with a label."""
