"""`ragen ui` and `ragen report`."""

import argparse
from pathlib import Path

from ragen.tracking.console import show_logs


def ui_main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="ragen ui",
        description="Read runs and episodes, and play, in a browser.",
        epilog="It prints a link with a new token, and answers nobody without it. RAGEN_UI_TOKEN sets your own.",
    )
    parser.add_argument("folder", nargs="?", help="a run, or a folder that holds runs; results by default")
    parser.add_argument("--port", type=int, help="by default 8700, or the next that is free; 0 takes any")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on; by default, this machine alone")
    parser.add_argument("--config-name", help="a YAML file with your own tags or API players, to play with")
    options = parser.parse_args(arguments)
    from ragen.web.server import serve

    show_logs()
    serve(options.folder, options.host, options.port, options.config_name)


def report_main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="ragen report", description="Write curves and sample replays as one file.")
    parser.add_argument("run", help="a run's folder, which gets report.html")
    options = parser.parse_args(arguments)
    from ragen.web.report import write_report

    print(f"Wrote {write_report(Path(options.run).expanduser())}")
