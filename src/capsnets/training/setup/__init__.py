"""All that happens before the first step."""
