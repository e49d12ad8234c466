"""Faults to inject into a run: through its plug-ins, or by running this module in place of `train.py`."""

import itertools
import os
import pkgutil
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from ragen.algo.losses import ppo
from ragen.env.base import BaseEnv

CRASH = "algorithm.policy_loss=tests.trainer.faults:faulty_ppo"


def faulty_ppo(logprobs, targets, config):
    """PPO, with the faults that `algorithm.options` describes."""
    fault = _due(config.algorithm.options)
    if fault == "SIGKILL":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "hang":
        time.sleep(3600)
    elif fault == "memory":
        torch.empty(2**50)
    loss, stats = ppo(logprobs, targets, config)
    return loss * torch.nan if fault == "nan" else loss, stats


def _due(options):
    """`fault` happens when the file `after` exists, and only once if `once` names a marker. `then` is another such."""
    if Path(options["after"]).exists() and _is_first_time(options.get("once")):
        return options["fault"]
    return _due(options["then"]) if "then" in options else None


def _is_first_time(marker):
    try:
        if marker:
            Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@dataclass
class FlakyConfig:
    fault: str = "none"
    one_in: int = 8


class Flaky(BaseEnv):
    """Pays for `a`. Of every `one_in` episodes, the first has the fault."""

    def __init__(self, config: FlakyConfig):
        super().__init__(config)

    def reset(self, seed=None):
        self.fault = self.config.fault if seed % self.config.one_in == 0 else "none"

    def legal_actions(self):
        return ["a", "b"]

    def render(self):
        return ["not", "text"] if self.fault == "observation" else "Choose."

    def step(self, action):
        if self.fault == "sleep":
            time.sleep(600)
        while self.fault == "spin":
            pass
        if self.fault == "exit":
            sys.exit(3)
        if self.fault == "raise":
            raise OSError("the simulator broke")
        reward = {"nan": float("nan"), "reward": "high"}.get(self.fault, float(action == "a"))
        return None if self.fault == "result" else ("", reward, True, {"success": action == "a"})


def train_until_signal(name, function, call, *arguments):
    """Run `train.py`, which sends itself the signal as it makes the given call of `module:Class.function`."""
    from ragen.cli import train_main
    from ragen.trainer.agent_trainer import train

    owner_name, _, attribute = function.rpartition(".")
    owner, calls = pkgutil.resolve_name(owner_name), itertools.count(1)
    original = getattr(owner, attribute)

    def signalling(*given, **named):
        if next(calls) == int(call):
            os.kill(os.getpid(), getattr(signal, name))
        return original(*given, **named)

    setattr(owner, attribute, signalling)
    train_main(train, arguments)


if __name__ == "__main__":
    train_until_signal(*sys.argv[1:])
