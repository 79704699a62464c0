"""`python -m capsnets`."""

from capsnets.cli import main

main()
