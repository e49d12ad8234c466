"""`python -m ragen.eval_api`, the original's name for `ragen eval --config-name evaluate_api_llm`."""

import sys

from ragen.cli import main

if __name__ == "__main__":
    # The user's own --config-name comes later, and wins.
    main(["eval", "--config-name", "evaluate_api_llm", *sys.argv[1:]])
