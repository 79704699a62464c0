"""Max pooling over adjacent 2x2 windows."""
