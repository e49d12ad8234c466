"""What makes the tests quick without changing what they run: no pure work is repeated, and no process is starved."""

import functools
import multiprocessing
import os
import pickle
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import hydra
import omegaconf.base
import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf
from omegaconf._utils import get_omega_conf_dumper

from ragen.settings import loading
from ragen.settings.presets import CONFIG_DIR
from tests.support import ROOT

STARTUP = ROOT / "tests" / "startup"
PRELOADED = [
    *("peft", "transformers.models.qwen2.modeling_qwen2", "ragen.cli", "ragen.api", "ragen.trainer.agent_trainer"),
    *("ragen.trainer.rl_step", "ragen.workers.fsdp_workers", "ragen.workers.plan.search"),
]
_HYDRAS_OWN = {"hydra", "_dummy_empty_config_.yaml"}
_loaded = {}


def take_shortcuts():
    runpy.run_path(str(STARTUP / "sitecustomize.py"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 (at Ray's 15, a worker would wait for every other test)
    loading.compose = compose_presets_once
    OmegaConf.load = staticmethod(load_each_text_once)
    OmegaConf.to_yaml = staticmethod(dump_dicts_directly)
    omegaconf.base.parse = functools.cache(omegaconf.base.parse)


def compose_presets_once(name, overrides):
    """Hydra's `compose`, which is a third of a tiny run. A shipped preset is merged once, and copied from then on."""
    values = [override for override in overrides if override.startswith("++")]
    choices = tuple(override for override in overrides if override not in values)
    sources = GlobalHydra.instance().config_loader().get_sources()
    is_shipped = {Path(source.path) for source in sources if source.scheme() == "file"} == {CONFIG_DIR}
    is_preset = (CONFIG_DIR / f"{name}.yaml").is_file()
    if not (is_shipped and is_preset and all(choice.lstrip("+").startswith("algorithm=") for choice in choices)):
        return hydra.compose(name, overrides)
    composed = pickle.loads(_composed(name, choices))
    ConfigLoaderImpl._apply_overrides_to_config(list(map(_parsed, values)), composed)
    return composed


@functools.cache
def _composed(name, choices):
    return pickle.dumps(hydra.compose(name, list(choices)))


@functools.cache
def _parsed(override):
    return OverridesParser.create().parse_overrides([override])[0]


def load_each_text_once(file, load=OmegaConf.load):
    is_path = isinstance(file, str | Path)
    start = None if is_path else file.tell()
    text = Path(file).read_bytes() if is_path else file.read()
    if text not in _loaded:
        if not is_path:
            file.seek(start)
        _loaded[text] = pickle.dumps(load(file))
    return pickle.loads(_loaded[text])


def dump_dicts_directly(config, to_yaml=OmegaConf.to_yaml, **options):
    """OmegaConf would first make a node of each value, only to unwrap it again."""
    if not isinstance(config, dict) or options:
        return to_yaml(config, **options)
    return yaml.dump(config, Dumper=get_omega_conf_dumper(), allow_unicode=True, sort_keys=False)


def forget_stored_configs():
    """Hydra copies its whole store at each call, and reading a run folder leaves a config there."""
    store = ConfigStore.instance().repo
    for name in store.keys() - _HYDRAS_OWN:
        del store[name]


def run_forked(module, *arguments, cwd=ROOT):
    """Like `python -m module`, in a process of its own that finds PyTorch and Transformers loaded already."""
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(PRELOADED)
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdout", "stderr")]
        words = [module, *map(str, arguments)]
        process = forks.Process(target=_run_module, args=(words, cwd, dict(os.environ), streams))
        process.start()
        process.join(900)
        process.kill()
        return subprocess.CompletedProcess(words, process.exitcode, *(stream.read_text() for stream in streams))


def _run_module(words, cwd, variables, streams):
    for number, stream in enumerate(streams, 1):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)
