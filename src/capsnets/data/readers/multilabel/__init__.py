"""Readers of images with any number of tags each."""
