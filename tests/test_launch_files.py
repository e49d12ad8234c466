"""The files in external/ agree with the config's schema, with each other and with the pinned Ray."""

import importlib.metadata
import re
import shlex
import subprocess

import pytest
import yaml

from ragen import load_config
from ragen.runtime.preflight import check_training_settings
from tests.support import ROOT

EXTERNAL = ROOT / "external"


@pytest.mark.parametrize("name", ["train", "smoke"])
def test_a_ray_job_asks_for_what_its_pods_have_and_writes_to_their_volume(name):
    job = yaml.safe_load((EXTERNAL / "kuberay" / f"{name}.yaml").read_text())["spec"]
    claim = yaml.safe_load((EXTERNAL / "kuberay" / "volume.yaml").read_text())["metadata"]["name"]
    _, _, _, preset, *overrides = shlex.split(job["entrypoint"])
    config = load_config(preset, overrides)
    check_training_settings(config)
    cluster, trainer = job["rayClusterSpec"], config.trainer
    [workers] = cluster["workerGroupSpecs"]
    limits = workers["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert cluster["rayVersion"] == importlib.metadata.version("ray")
    assert workers["replicas"] == trainer.nnodes
    assert int(limits["nvidia.com/gpu" if trainer.device == "cuda" else "cpu"]) >= trainer.n_gpus_per_node
    for pod in (group["template"]["spec"] for group in (cluster["headGroupSpec"], workers)):
        volume, mount = pod["volumes"][0], pod["containers"][0]["volumeMounts"][0]
        assert (volume["persistentVolumeClaim"]["claimName"], volume["name"]) == (claim, mount["name"])
        assert trainer.local_log_dir.startswith(mount["mountPath"] + "/")


@pytest.mark.parametrize("file", ["slurm/train.sbatch", "modal/app.py"])
def test_a_launcher_sets_only_keys_that_exist(file):
    keys = set(re.findall(r"trainer\.(\w+)=", (EXTERNAL / file).read_text()))
    assert keys and keys <= load_config("tiny").trainer.model_dump().keys()


def test_the_slurm_script_says_when_the_venv_is_not_active(tmp_path):
    script = EXTERNAL / "slurm" / "train.sbatch"
    result = subprocess.run(["/bin/bash", script], env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 1 and "Activate RAGEN's venv" in result.stderr


def test_the_image_has_the_sandbox():
    assert re.search(r"apt-get install .* bubblewrap ", (EXTERNAL / "Dockerfile").read_text())


def test_the_image_copies_what_exists_and_is_not_ignored():
    lines = re.findall(r"^COPY (.*) \S+$", (EXTERNAL / "Dockerfile").read_text(), re.MULTILINE)
    copied = set(" ".join(lines).split())
    assert all((ROOT / name).exists() for name in copied)
    assert copied == set(re.findall(r"^!(.*)", (EXTERNAL / "Dockerfile.dockerignore").read_text(), re.MULTILINE))
