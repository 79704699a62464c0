"""Normalizing each pose by itself."""
