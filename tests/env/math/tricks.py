"""What a library might do in the helper process. Each is bounded even without the helper's limits."""

import importlib.util
import os
import signal
import time
from pathlib import Path

from ragen.errors import ConfigError


class Tricks:
    calls = 0
    helper_id = staticmethod(os.getppid)
    sleep = staticmethod(time.sleep)

    def count(self, text):
        print("noise", flush=True)
        self.calls += 1
        return self.calls, text

    def origin(self, module):
        return importlib.util.find_spec(module).origin

    def spin_in_c(self):
        return sum(range(10**9))

    def allocate(self):
        return len(bytes(2 * 2**30))

    def refuse(self):
        raise ConfigError("a bad setting")

    def fail(self):
        raise KeyError("a bug")

    def be_killed(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def kill_helper(self):
        os.kill(os.getppid(), signal.SIGKILL)

    def signal(self, caller, number):
        os.kill(caller, number)
        time.sleep(30)

    def outlive(self, caller, file):
        Path(file).write_text(f"{os.getpid()} {os.getppid()}")
        self.signal(caller, signal.SIGKILL)
