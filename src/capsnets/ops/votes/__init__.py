"""One pass over the votes of a routed layer, which is all that any router needs."""
