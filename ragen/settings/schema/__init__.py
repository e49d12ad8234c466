"""The type, range and meaning of every config key. The defaults are in `config/`, and only there."""

from pydantic import PrivateAttr

from ragen.rollout import LEARNER
from ragen.settings.dotted import Key
from ragen.settings.schema.agent import (
    AgentProxyConfig,
    CtxManagerConfig,
    EsManagerConfig,
    ParserConfig,
    TagConfig,
    ToolConfig,
)
from ragen.settings.schema.algorithm import AlgorithmConfig, CollapseConfig, RewardFunctionConfig, SftConfig
from ragen.settings.schema.data_export import ProcessConfig, ServeConfig
from ragen.settings.schema.kinds import Count, Section, Text
from ragen.settings.schema.league import LeagueConfig
from ragen.settings.schema.models import (
    RANDOM,
    ActorRolloutRefConfig,
    CriticConfig,
    LoraConfig,
    ModelConfig,
    TeacherConfig,
)
from ragen.settings.schema.rewards import RewardsConfig
from ragen.settings.schema.run import OutputConfig, SeedConfig, SystemConfig, TrainerConfig
from ragen.settings.schema.task import TASK_TAG, TaskConfig


class Config(Section):
    """Every setting of a run, checked and read-only. `load_config` makes one from a preset and overrides.

    Its sections mirror the YAML, so `trainer.seed=1` is `config.trainer.seed`.
    """

    system: SystemConfig
    seed: SeedConfig
    model_path: Text
    """The [model](models.md) to train. It is the default of the actor's and the critic's `model.path`."""
    micro_batch_size_per_gpu: Count | None
    """The default of every model's micro-batch size."""
    micro_token_budget: Count | None
    """Tokens in one micro-batch. Null derives it from a micro-batch size, or leaves it to the [plan](memory.md)."""
    ppo_mini_batch_size: Count
    """The default of the actor's and the critic's mini-batch size, in episodes."""
    grpo_advantage_length_weight: bool
    """Divide GRPO's advantage by the episode's length relative to the batch's mean."""
    lora: LoraConfig
    actor_rollout_ref: ActorRolloutRefConfig
    critic: CriticConfig
    teacher: TeacherConfig
    algorithm: AlgorithmConfig
    sft: SftConfig
    collapse_detection: CollapseConfig
    rewards: RewardsConfig
    league: LeagueConfig
    trainer: TrainerConfig
    task: TaskConfig
    agent_proxy: AgentProxyConfig
    es_manager: EsManagerConfig
    ctx_manager: CtxManagerConfig
    custom_envs: dict[str, TagConfig]
    custom_reward_function: RewardFunctionConfig
    output: OutputConfig
    process: ProcessConfig
    serve: ServeConfig
    _variables: dict[Key, tuple[str, str]] = PrivateAttr(default_factory=dict)

    @property
    def variables(self) -> dict[Key, tuple[str, str]]:
        """The settings that came from environment variables, as `secrets.variables_in` gives them."""
        return self._variables

    def is_task(self, tag: str) -> bool:
        """Whether the tag holds the rows of `task.data`, which are played as chats and not as games."""
        return tag == TASK_TAG and self.task.has_data

    def parsers_of(self, tag: str | None) -> list[ParserConfig]:
        own = None if tag is None else self.custom_envs[tag].parsers
        return self.agent_proxy.parsers if own is None else own

    def tools_of(self, tag: str | None) -> list[ToolConfig]:
        own = None if tag is None else self.custom_envs[tag].tools
        return self.agent_proxy.tools if own is None else own

    def most_actions_of(self, tag: str) -> int:
        """In one episode, whose actions or turns may run out first."""
        proxy = self.agent_proxy
        return min(self.custom_envs[tag].max_actions_per_traj, proxy.max_turn * proxy.max_actions_per_turn)

    def reward_weights_of(self, tag: str) -> dict[str, float]:
        """The parts of the tag's reward that count."""
        own = self.custom_envs[tag].reward_weights
        return {name: weight for name, weight in (self.rewards.weights if own is None else own).items() if weight}

    def reward_weights_key(self, tag: str) -> str:
        """The key that gives the tag its weights."""
        has_own = self.custom_envs[tag].reward_weights is not None
        return f"custom_envs.{tag}.reward_weights" if has_own else "rewards.weights"

    def tags_rewarded_by(self, *parts: str) -> list[str]:
        """The training tags that give a weight to any of `parts`. Supervised training pays no rewards."""
        tags = [] if self.sft.source else self.es_manager.train_tags()
        return [tag for tag in tags if tag in self.custom_envs and self.reward_weights_of(tag).keys() & parts]

    def micro_batch_of(self, role: str, learning: bool) -> int | None:
        """How many of the longest turns size a pass of the actor, the critic or the reference."""
        roles = self.actor_rollout_ref
        if role == "critic":
            return self.critic.ppo_micro_batch_size_per_gpu
        if role == "actor" and learning:
            return roles.actor.ppo_micro_batch_size_per_gpu
        return (roles.rollout if role == "actor" else roles.ref).log_prob_micro_batch_size_per_gpu

    @property
    def teacher_model(self) -> ModelConfig | None:
        """The teacher, which is loaded as it is stored. Only a `random:` one takes the student's shape."""
        if (path := self.teacher.path) is None:
            return None
        student = self.actor_rollout_ref.model
        shape = student.override_config if path.startswith(RANDOM) else {}
        return student.model_copy(update={"path": path, "override_config": shape, "lora_rank": 0, "base_dtype": "auto"})

    def loads_model(self, training: bool) -> bool:
        """False where replies come from someone else's server, and nothing is trained."""
        return training or self.actor_rollout_ref.rollout.name not in ("api", "vllm_server")

    @property
    def seats_learner_twice(self) -> bool:
        """Whether the learner may play against itself in a training game, and so give several groups for one task."""
        entries = (self.custom_envs[tag] for tag in self.es_manager.train_tags())
        return any(LEARNER in entry.opponents or [*entry.seats.values()].count(LEARNER) > 1 for entry in entries)

    @property
    def replies_per_decision(self) -> int:
        """How many replies training samples each time that the model is to act. One of them is played."""
        return self.agent_proxy.best_of_n.n

    @property
    def uses_kl_in_reward(self) -> bool:
        return self.algorithm.kl_ctrl.kl_coef > 0 and self.algorithm.use_kl_in_reward is not False

    @property
    def groups_kept(self) -> int:
        return self.groups_kept_of(self.es_manager.train.env_groups)

    def groups_kept_of(self, groups: int) -> int:
        """The most of `groups` that can pass the rollout filter. The small term keeps 0.29 x 100 from becoming 28."""
        strategy, value = self.actor_rollout_ref.rollout.filter_rule()
        wanted = {"top_k": value * groups + 1e-9, "top_k_abs": value}.get(strategy, groups)
        return min(max(1, int(wanted)), groups)
