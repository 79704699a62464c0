"""Listing files, and reading the text files and tables beside a data set."""
