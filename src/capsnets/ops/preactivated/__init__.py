"""Batch norm, ReLU and a PT layer as one primitive, which never stores the activated capsules."""
