"""`python -m ragen.cli`, the same as `ragen`."""

from ragen.cli import main

if __name__ == "__main__":
    main()
