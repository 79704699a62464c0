"""All guessing of how a folder is laid out: its task, its splits, and which files belong together."""
