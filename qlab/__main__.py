"""`python -m qlab` is the `qlab` command."""

from qlab.cli import main

main()
