"""Environments that hang, crash, wait, or use every optional method."""

import ctypes
import os
import random
import signal
import sqlite3
import threading
import time
from pathlib import Path

from ragen.errors import DataError


class Simulator:
    """Three steps of a seeded walk. Its action says how a step goes wrong."""

    def __init__(self, config):
        self.config = config

    def reset(self, seed=None, mode=None):
        self.task, self.mode, self.path = seed % 1000, mode, []

    def seed_episode(self, seed):
        self.rng = random.Random(None if self.config.get("unseeded") else seed)
        self.place = self.rng.random()

    def step(self, action):
        if action == "hang":
            ctypes.PyDLL(None).sleep(600)  # it holds the interpreter's lock, and runs no signal handler
        elif action == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        elif action == "raise":
            raise OSError("the simulator broke")
        elif action == "refuse":
            raise DataError("levels.txt is missing")
        elif action == "slow":
            time.sleep(0.4)
        self.path.append(action)
        self.place += self.rng.random()
        done = len(self.path) == 3
        info = {"success": done and action == "a", "pid": str(os.getpid()), "lock": threading.Lock(), "path": [action]}
        return None, self.place, done, info

    def render(self):
        return f"{self.mode} {self.task} {self.path} {self.place}"

    def task_key(self):
        return self.task

    def legend(self):
        return "The walk so far."

    def legal_actions(self):
        return ["a", "b"]

    def sample_action(self, rng):
        return rng.choice("abb")

    def solve(self):
        return ["a"] * (3 - len(self.path))

    def episode_metrics(self):
        return {"distance": self.place}

    def close(self):
        if folder := self.config.get("closed"):
            (Path(folder) / f"{os.getpid()}-{id(self)}").touch()


class Database(Simulator):
    """Works only in the thread that built it, and fails if two instances are ever called at once."""

    busy = threading.Lock()

    def __init__(self, config):
        super().__init__(config)
        self.connection = sqlite3.connect(":memory:")

    def render(self):
        assert self.busy.acquire(blocking=False)
        try:
            time.sleep(0.001)
            return str(self.connection.execute("select 1").fetchone())
        finally:
            self.busy.release()
