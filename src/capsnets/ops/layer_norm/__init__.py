"""Normalising each pose by itself."""
