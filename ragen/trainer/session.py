"""What training and evaluation share: running workers, an agent proxy on them, and validation."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass

from ragen.llm_agent.agent_proxy import LLMAgentProxy
from ragen.llm_agent.scores import by_tag, random_success, rollout_metrics, success_interval
from ragen.rollout import Group
from ragen.seeds import seeded_globals
from ragen.settings.schema import Config
from ragen.workers.group import WorkerGroup, start_workers
from ragen.workers.hardware import Hardware

log = logging.getLogger(__name__)


@dataclass
class Session:
    workers: WorkerGroup
    proxy: LLMAgentProxy
    random_baseline: dict[str, float]

    def rollout(self, val: bool = False) -> list[Group]:
        """Play a batch, then free the engine's cache: training needs its memory, and no batch depends on another."""
        groups = self.proxy.rollout(val)
        self.workers.free_cache()
        failed = [episode for group in groups for episode in group.episodes if episode.outcome == "error"]
        if failed:
            log.warning("%d episode(s) failed and are left out. %s: %s", len(failed), failed[0].tag, failed[0].error)
        return groups

    def validate(self) -> tuple[list[Group], dict[str, float]]:
        groups = self.rollout(val=True)
        metrics = rollout_metrics(groups)
        for tag, tagged in by_tag(groups).items():
            metrics[f"{tag}/success_low"], metrics[f"{tag}/success_high"] = success_interval(tagged)
            if tag in self.random_baseline:
                metrics[f"{tag}/random_success"] = self.random_baseline[tag]
        core = {f"val-core/unknown/reward/mean@{len(groups[0].episodes)}": metrics["episode_score"]}
        return groups, {f"val-env/{name}": value for name, value in metrics.items()} | core


@contextlib.contextmanager
def open_session(config: Config, hardware: Hardware, training: bool) -> Iterator[Session]:
    model = config.actor_rollout_ref.model
    log.info("Loading %s on %s (%s).", model.path, hardware, config.trainer.launcher)
    with start_workers(config, hardware, training) as workers:
        from ragen.model.tokenizer import load_tokenizer  # slow to import, so it waits until the workers are loading

        tokenizer = load_tokenizer(model, model.custom_chat_template)
        with contextlib.closing(LLMAgentProxy(config, workers.engine, tokenizer)) as proxy:
            with seeded_globals(0):
                baseline = random_success(proxy.val_es_manager)  # also tells training which tasks are validation's
            workers.wait_until_loaded()
            yield Session(workers, proxy, baseline)
