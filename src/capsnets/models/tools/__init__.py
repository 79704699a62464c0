"""Functions on whole models: summaries, and conversion to PT layers."""
