"""The prediction-tuning primitive."""
