"""What the models of several tasks are built from."""
