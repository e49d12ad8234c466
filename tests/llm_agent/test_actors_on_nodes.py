"""Environment actors on two Ray nodes, each a set of namespaces with a disk of its own."""

import json
import sys
from contextlib import closing

import pytest

from ragen.errors import RagenError
from ragen.llm_agent.es_manager import EnvStateManager
from ragen.rollout import Context, Reply, Turn
from ragen.workers.cluster.cluster import Cluster
from ragen.workers.hardware import choose_hardware
from tests.support import small_config
from tests.workers.machines import Network

ENVIRONMENT = """
import os, ray
from far_words import WORD

class Far:
    def __init__(self, config): pass
    def reset(self, seed): pass
    def step(self, action): return None, 1, True, {"own": self}
    def render(self): return f"{ray.util.get_node_ip_address()} {WORD} {os.getcwd() == '/mnt/project'}"
    def __str__(self): return "a Far"
"""


def far_config(actors):
    return small_config(
        f"custom_envs.Far={{env_type: 'far.py:Far', actors: {actors}}}",
        f"es_manager.train={{env_groups: 1, group_size: {actors}, env_configs: {{tags: [Far]}}}}",
        "trainer={launcher: ray, ray_address: auto, cluster_timeout_s: 300}",
    )


def drive():
    """Runs on the head."""
    config = far_config(2)
    with closing(Cluster(config, choose_hardware(config, training=False))):
        with closing(EnvStateManager(config)) as envs:
            for state in envs.reset():
                envs.step(state, Turn(Context.of([]), Reply(), actions=["a"]))
            seen = sorted((s.views[0].observation, type(s.episode.turns[0].info["own"]).__name__) for s in envs.states)
        impatient = far_config(5).with_changes({"trainer": {"cluster_timeout_s": 1}})
        with closing(EnvStateManager(impatient)) as envs, pytest.raises(RagenError) as refusal:
            envs.reset()
    print(json.dumps([seen, str(refusal.value)]))


@pytest.mark.large
def test_actors_spread_to_a_node_without_the_users_files_and_a_lack_of_cpus_is_named():
    with closing(Network()) as network:
        head, other = network.add(), network.add()
        for machine in (head, other):
            machine.start_ray(head, "--num-cpus=2", "--num-gpus=0")
        (project := head.disk / "project").mkdir()
        (project / "far.py").write_text(ENVIRONMENT)
        (project / "far_words.py").write_text("WORD = 'neighbour'")
        output = head.check(sys.executable, "-m", "tests.llm_agent.test_actors_on_nodes", cwd="/mnt/project")
    seen, refusal = json.loads(output.splitlines()[-1])
    assert seen == [["10.7.0.1 neighbour True", "Far"], ["10.7.0.2 neighbour False", "str"]]
    assert "Far.actors=5 needs a CPU for each actor" in refusal and "free of 4. Lower" in refusal


if __name__ == "__main__":
    drive()
