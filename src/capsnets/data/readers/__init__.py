"""Readers of data sets, in a package for each task."""
