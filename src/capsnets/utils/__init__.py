"""Plumbing that knows nothing of capsules."""
