"""`python -m ragen.llm_agent.agent_proxy`, the original RAGEN's name for `ragen eval`."""

import runpy
import sys

if __name__ == "__main__":
    # It runs the command as a program. An import would make this package depend on the layers above it.
    sys.argv.insert(1, "eval")
    runpy.run_module("ragen.cli", run_name="__main__")
