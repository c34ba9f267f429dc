"""Lets `python -m satura` stand for the `satura` command."""

from satura._cli import main

if __name__ == "__main__":
    main()
