"""Named data sets that are made from others: the field's tests of new viewpoints and of overlapping objects."""
