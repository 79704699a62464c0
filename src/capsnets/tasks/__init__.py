"""What is particular to each task: its loss, its metrics, and how its outputs are read."""
