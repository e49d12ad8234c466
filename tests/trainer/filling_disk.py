"""Trains on a disk that grows a little each time it has filled. Run it in a mount namespace of its own."""

import json
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import ragen
from ragen.errors import RagenError
from tests.promises.store import SMALLEST
from tests.shortcuts import take_shortcuts
from tests.support import results_of

SETTINGS = [*SMALLEST, "trainer={save_freq: 1, experiment_name: run}", "agent_proxy.max_turn=5"]


def fill(preset, kilobytes):
    """The functions that met the full disk, and whether the run ended as one that never did."""
    whole = ragen.train(preset, [*SETTINGS, "trainer.local_log_dir=whole"]).run_dir
    Path("small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "none", "small"], check=True)
    met = set()
    for size in range(kilobytes, 100 * kilobytes, kilobytes):
        subprocess.run(["mount", "-o", f"remount,size={size}k", "small"], check=True)
        shutil.rmtree("small/run/abandoned", ignore_errors=True)  # as the message advises
        try:
            run = ragen.train(preset, [*SETTINGS, "trainer.local_log_dir=small"]).run_dir
            return {"met": sorted(met), "same": results_of(run) == results_of(whole)}
        except RagenError as error:
            assert str(error).startswith("The disk that holds small/run is full"), error
            met |= {frame.name for frame in traceback.extract_tb(error.__cause__.__traceback__)}
    raise AssertionError("the run never ended")


if __name__ == "__main__":
    take_shortcuts()
    print(json.dumps(fill(sys.argv[1], int(sys.argv[2]))))
