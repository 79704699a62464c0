"""The iteration-free routing of MixCaps."""
