"""Readers, splits, preprocessing and augmentation."""
