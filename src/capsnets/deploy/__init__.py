"""The weights file, and using a trained model."""
