"""Machines for a Ray cluster, made of namespaces: each has its own address, processes and /mnt, and no route out."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.shortcuts import STARTUP
from tests.support import ROOT

RAY = Path(sys.executable).with_name("ray")
PORT = 6379
ENVIRONMENT = os.environ | {  # as it is before any test: a run in this process leaves variables, such as gloo's card
    "RAY_TMPDIR": "/mnt",
    "HF_HOME": "/mnt/hub",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_TOKEN": "a" * 64,
    "RAY_raylet_start_wait_time_s": "300",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": f"{ROOT}:{STARTUP}",
}


def _hold(*command, setup="true"):
    """A shell that keeps namespaces alive until its input closes, as it does if the tests are killed."""
    shell = ["bash", "-c", f"{setup} && echo ready && read"]
    process = subprocess.Popen([*command, *shell], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "ready\n", "these tests need util-linux, iproute2 and user namespaces"
    return process


class Network:
    """A switch. Its machines are 10.7.0.1, 10.7.0.2 and so on."""

    def __init__(self):
        self._holder = _hold("unshare", "--map-root-user", "--net", setup="ip link add switch up type bridge")
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--user", "--preserve-credentials", "--net"]
        self.machines = []

    def add(self):
        self.machines.append(Machine(self, len(self.machines) + 1))
        return self.machines[-1]

    def add_two_nodes(self, head, *flags, **variables):
        machines = [self.add(), self.add()]
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda machine: machine.start_ray(head, *flags, **variables), machines))

    def ip(self, arguments):
        subprocess.run([*self.enter, "ip", *arguments.split()], check=True)

    def close(self):
        for machine in self.machines:
            machine.kill()
        self._holder.communicate()


class Machine:
    def __init__(self, network, number):
        self.ip, self._network, self._port = f"10.7.0.{number}", network, f"port{number}"
        own = ["unshare", "--net", "--pid", "--fork", "--mount-proc"]
        self._holder = _hold(*network.enter, *own, setup="mount -t tmpfs none /mnt")
        pid = psutil.Process(self._holder.pid).children()[0].pid
        self.disk = Path(f"/proc/{pid}/root/mnt")
        """Its /mnt, from outside."""
        self._enter = ["nsenter", f"--target={pid}", "--user", "--preserve-credentials", "--net", "--pid", "--mount"]
        card = f"lan{number}"  # a name of its own, as on machines of different makes
        network.ip(f"link add {self._port} up master switch type veth peer name {card} netns {pid}")
        self.check("sh", "-ec", f"ip link set lo up; ip address add {self.ip}/24 dev {card}; ip link set {card} up")

    def start(self, *command, cwd=ROOT, **variables):
        inside = [*self._enter, "env", f"--chdir={cwd}", *map(str, command)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(inside, env=ENVIRONMENT | variables, **pipes)

    def run(self, *command, **options):
        """The exit status and the output."""
        process = self.start(*command, **options)
        output, _ = process.communicate(timeout=900)
        return process.returncode, output

    def check(self, *command, **options):
        status, output = self.run(*command, **options)
        assert status == 0, output
        return output

    def start_ray(self, head, *flags, **variables):
        as_head = ["--head", f"--port={PORT}", "--include-dashboard=false", "--no-monitor"]
        role = as_head if head is self else [f"--address={head.ip}:{PORT}"]
        small = [f"--node-ip-address={self.ip}", "--object-store-memory=100000000", "--include-log-monitor=false"]
        self.check(RAY, "start", *role, *small, *flags, cwd="/", **variables)
        return self

    def unplug(self):
        """Its peers get no word of it, as when the power fails."""
        self._network.ip(f"link set {self._port} down")

    def kill(self):
        """The kernel kills every process of a namespace once its first has ended."""
        if self._holder.returncode is None:
            self._holder.communicate()
