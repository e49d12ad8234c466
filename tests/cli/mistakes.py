"""Runs each command line of `sys.argv` in one new process, and prints how each ended as JSON."""

import contextlib
import io
import json
import sys
from pathlib import Path

from ragen.cli import main


def ending_of(arguments):
    status = 0
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.redirect_stdout(io.StringIO()):
        try:
            main(arguments.split())
        except SystemExit as ending:
            status = ending.code
    heavy = sorted({"transformers", "ray"} & sys.modules.keys())
    return {"status": status, "said": said.getvalue(), "heavy": heavy, "files": [*map(str, Path().iterdir())]}


if __name__ == "__main__":
    print(json.dumps({arguments: ending_of(arguments) for arguments in sys.argv[1:]}))
