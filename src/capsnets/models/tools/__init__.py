"""Functions on whole models: summaries, traces of their routing, and conversion to PT layers."""
