"""The type, range and meaning of every config key. The defaults are in `config/`, and only there."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]
TopK = Annotated[int, Field(ge=-1)]
# The command line reads `name=2024` as a number.
Text = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) in (int, float) else v), Field(min_length=1)]
KlEstimator = Literal["kl", "abs", "mse", "low_var_kl"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
        protected_namespaces=(),
        use_attribute_docstrings=True,
        defer_build=True,
    )


class SystemConfig(Section):
    CUDA_VISIBLE_DEVICES: Text | None
    """Exported before any worker starts. Null leaves the variable as it is."""


class SeedConfig(Section):
    train: Natural
    """Seed of the first training task; each new group takes the next."""
    val: Natural
    """Seed of the first validation task."""


class FsdpConfig(Section):
    param_offload: bool
    """Keep weights, gradients and optimiser state in CPU memory. GPUs only."""
    optimizer_offload: bool
    """Keep optimiser state in CPU memory between steps. GPUs only."""


class OptimConfig(Section):
    lr: NonNegative
    """AdamW's learning rate, which stays constant."""
    betas: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=2, max_length=2)]
    """AdamW's two decay rates."""
    weight_decay: NonNegative
    """AdamW's weight decay."""


class ModelConfig(Section):
    path: Text
    """A Hugging Face model name, a folder, or `random:TYPE` for random weights, such as `random:qwen2`."""
    override_config: dict[str, Any]
    """Fields of the Hugging Face config to change. They give a `random:` model its shape."""
    trust_remote_code: bool
    """Run the Python code that comes with the model."""
    enable_gradient_checkpointing: Literal[True, False, "selective"]
    """Recompute each layer in the backward pass. `selective` keeps matrix products and recomputes the cheap rest."""


class PolicyModelConfig(ModelConfig):
    custom_chat_template: Text | None
    """A Jinja chat template, or the path of a `.jinja` file, used in place of the model's own."""


class CriticModelConfig(ModelConfig):
    fsdp_config: FsdpConfig


class LearnerConfig(Section):
    ppo_mini_batch_size: Count
    """Episodes in one optimiser step."""
    ppo_micro_batch_size_per_gpu: Count
    """A training pass holds as many tokens as this many of the longest turns."""
    ppo_epochs: Count
    """Passes over each batch of rollouts."""
    shuffle: bool
    """Shuffle episodes before each epoch's mini-batches are chosen."""
    grad_clip: Positive
    """The gradient is scaled down to this norm."""
    loss_agg_mode: Literal["token-mean", "seq-mean-token-mean", "seq-mean-token-sum"]
    """How token losses are averaged over a mini-batch. A sequence is an episode."""
    optim: OptimConfig


class ActorConfig(LearnerConfig):
    use_ref: bool
    """Allow a reference model. It is loaded only when a KL term needs it."""
    entropy_coeff: NonNegative
    """Weight of the entropy bonus."""
    use_kl_loss: bool
    """Add the KL to the reference model to the loss."""
    kl_loss_coef: NonNegative
    """Weight of that KL term."""
    kl_loss_type: KlEstimator
    """Estimator of that KL term."""
    clip_ratio_low: Fraction
    """The probability ratio is clipped below at 1 minus this."""
    clip_ratio_high: NonNegative
    """The probability ratio is clipped above at 1 plus this."""
    clip_ratio_c: Annotated[float, Field(gt=1)]
    """Dual clip: a token with a negative advantage costs at most this times its size."""
    fsdp_config: FsdpConfig


class CriticConfig(LearnerConfig):
    cliprange_value: Positive
    """A value that moves further than this within a step gets no more gradient."""
    model: CriticModelConfig


class RefConfig(Section):
    log_prob_micro_batch_size_per_gpu: Count
    """A reference pass holds as many tokens as this many of the longest turns."""
    fsdp_config: FsdpConfig


class ValSamplingConfig(Section):
    do_sample: bool
    """False decodes greedily."""
    temperature: NonNegative
    """Temperature in validation and evaluation; 0 is greedy."""
    top_p: Share
    """As `rollout.top_p`, for validation and evaluation."""
    top_k: TopK
    """As `rollout.top_k`, for validation and evaluation."""


class RolloutConfig(Section):
    name: Literal["auto", "torch"]
    """The engine that samples replies. `torch` is the built-in one."""
    dtype: Literal["auto", "float32", "bfloat16"]
    """Precision of sampling and of training passes; weights are kept in fp32. `auto` is bf16 on GPUs only."""
    log_prob_micro_batch_size_per_gpu: Count
    """A scoring pass of the actor holds as many tokens as this many of the longest turns."""
    max_model_len: Count
    """Limit on context plus reply. An episode with no room for `response_length` more ends as `overflow`."""
    response_length: Count
    """Limit on new tokens in a turn."""
    max_num_batched_tokens: Count
    """Limit on tokens in one pass of the engine."""
    max_num_seqs: Count
    """Limit on replies that a worker decodes at once."""
    gpu_memory_utilization: Share
    """The share of a GPU's memory that the engine's weights and cache may take."""
    kv_cache_gb: Positive | None
    """Limit on a worker's key-value cache. Null is 4 on a CPU, and follows `gpu_memory_utilization` on a GPU."""
    temperature: NonNegative
    """Temperature of training rollouts."""
    top_p: Share
    """Sample from the likeliest tokens that hold this much probability."""
    top_k: TopK
    """Sample from this many of the likeliest tokens; -1 or 0 is no limit."""
    ignore_eos: bool
    """Sample exactly `response_length` tokens, past any end token or stop string. For benchmarks."""
    rollout_filter_ratio: Share
    """The share of groups that is trained on, rounded down to at least one."""
    rollout_filter_type: Literal["largest", "smallest"]
    """Keep the groups with the largest or the smallest metric."""
    rollout_filter_metric: Literal["reward", "reward_variance", "entropy", "entropy_variance"]
    """Rank groups by the mean or standard deviation of their episodes' raw returns or entropies."""
    val_kwargs: ValSamplingConfig


class ActorRolloutRefConfig(Section):
    model: PolicyModelConfig
    actor: ActorConfig
    ref: RefConfig
    rollout: RolloutConfig


class KlControlConfig(Section):
    type: Literal["fixed", "adaptive"]
    """`adaptive` moves the coefficient so that the KL approaches `target_kl`."""
    kl_coef: NonNegative
    """Weight of the KL penalty in the reward. Any value above 0 turns the penalty on."""
    horizon: Count
    """Episodes over which the adaptive coefficient changes by at most a fifth."""
    target_kl: Positive
    """The KL per token that the adaptive coefficient aims for."""


class AlgorithmConfig(Section):
    adv_estimator: Literal["gae", "grpo", "rloo", "reinforce_plus_plus", "reinforce_plus_plus_baseline"]
    """The credit function. `gae` trains a critic."""
    gamma: Fraction
    """Discount per sampled token."""
    lam: Fraction
    """GAE's lambda."""
    bi_level_gae: bool
    """Run GAE over turns, then over the tokens of each turn."""
    high_level_gamma: Fraction
    """Discount per turn in bi-level GAE."""
    norm_adv_by_std_in_grpo: bool
    """Divide GRPO's advantage by the group's standard deviation."""
    use_kl_in_reward: bool | None
    """Subtract the KL to the reference model from the reward. Null means whenever `kl_coef` is above 0."""
    kl_penalty: KlEstimator
    """Estimator of the KL in the reward."""
    kl_ctrl: KlControlConfig


class TrainerConfig(Section):
    project_name: Text
    """A label for related runs, kept in `run.json`."""
    experiment_name: Text
    """The run's folder, under `local_log_dir`."""
    local_log_dir: Text
    """The folder that holds runs."""
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    """One replicate: initial weights, sampling, shuffling, and its own stream of training tasks."""
    launcher: Literal["ray", "inline"]
    """`inline` runs one worker in this process, without Ray, for debuggers and profilers."""
    device: Literal["auto", "cpu", "cuda"]
    """`auto` takes GPUs where there are any, and refuses models of a billion parameters where there are none."""
    n_gpus_per_node: Count
    """Workers: one per GPU, or with no GPU, CPU ranks."""
    deterministic: bool | None
    """Form the engine's batches in a fixed order, so that timing changes nothing. Null means on a CPU."""
    total_training_steps: Count
    """A step is one batch of rollouts and the update on it."""
    critic_warmup: Natural
    """The actor is first updated at this step."""
    save_freq: int
    """Save a checkpoint every so many steps and at the last; 0 or less never does."""
    max_actor_ckpt_to_keep: Count | None
    """Older checkpoints are removed. Null keeps all."""
    test_freq: int
    """Validate every so many steps and at the last; 0 or less never does."""
    validation_steps: Count
    """Batches in one validation, each on different tasks."""
    val_before_train: bool
    """Validate at step 0."""
    val_only: bool
    """Validate once and stop."""
    logger: list[Literal["console"]]
    """Where progress is shown. The run folder is always written."""
    save_episodes_freq: int
    """Write training episodes every so many steps; 0 or less never does."""
    rollout_data_dir: Text | None
    """Also write each step's training episodes here, as `STEP.jsonl`."""
    validation_data_dir: Text | None
    """Also write validation episodes here, as `STEP.jsonl`."""


class RewardNormalizationConfig(Section):
    grouping: Literal["state", "inductive", "batch"]
    """Normalise within a group, within a tag, or over the batch."""
    method: Literal["identity", "mean", "mean_std", "asym_clip"]
    """Leave returns alone, centre them, standardise them, or standardise and clip to [-1, 3]."""


class AgentProxyConfig(Section):
    max_turn: Count
    """Model calls in an episode."""
    max_actions_per_turn: Count
    """Further actions in a reply are dropped."""
    action_sep: Text
    """Separates the actions of a reply."""
    enable_think: bool
    """Replies start with a `<think>` block."""
    constrain_actions: bool
    """Sample only legal actions inside the answer tag, in environments that list them."""
    max_context_window: TopK
    """Show only the last so many states, the current one included; -1 or 0 shows all."""
    without_history: bool
    """Show only the current state."""
    use_turn_scores: bool
    """Pay each turn's reward at the end of that turn, not of the episode."""
    reward_normalization: RewardNormalizationConfig


class EnvMixConfig(Section):
    tags: Annotated[list[str], Field(min_length=1)]
    """Tags of `custom_envs`."""
    n_groups: list[Natural] | None
    """Groups for each tag, adding up to `env_groups`. Null splits them evenly."""


class SplitConfig(Section):
    env_groups: Count
    """Tasks in a batch."""
    group_size: Count
    """Episodes on each task."""
    env_configs: EnvMixConfig

    def group_tags(self) -> list[str]:
        """The tag of each group, in order."""
        tags, counts = self.env_configs.tags, self.env_configs.n_groups
        if counts is None:
            each, extra = divmod(self.env_groups, len(tags))
            counts = [each + (index < extra) for index in range(len(tags))]
        return [tag for tag, count in zip(tags, counts, strict=True) for _ in range(count)]


class EsManagerConfig(Section):
    format_penalty: float
    """Added to a turn that has no action, or an unknown one."""
    train: SplitConfig
    val: SplitConfig


class PromptsConfig(Section):
    system: str
    """The system message. An empty one is left out."""
    task: str
    """Opens the first user message."""
    feedback: str
    """Opens later user messages."""
    turn: str
    """Ends every user message."""
    warning: str
    """Fills `{warning}` after a turn with no valid action."""


class CtxManagerConfig(Section):
    prompts: PromptsConfig


class TagConfig(Section):
    """One entry of `custom_envs`. Users add their own, so here the defaults are in the schema."""

    env_type: Text
    """A registered type, `path/to/file.py:Class` or `module:Class`."""
    max_actions_per_traj: Count = 10
    """Actions in an episode."""
    env_instruction: str = ""
    """Fills `{instruction}` in the prompt."""
    max_tokens: Count = 100
    """Fills `{max_tokens}` in the prompt: a hint, not a limit."""
    parallel_friendly: bool = False
    """Reset and step these environments in threads, which helps those that wait."""
    max_workers: Count = 32
    """Threads for a `parallel_friendly` tag."""
    env_config: dict[str, Any] | None = None
    """Arguments of the environment's config."""


class RewardFunctionConfig(Section):
    path: Text | None
    """A Python file or module with a function whose result replaces each episode's score."""
    name: Text
    """That function's name."""


class OutputConfig(Section):
    dir: Text
    """The folder for an evaluation's episodes and metrics."""
    filename: Text
    """The episodes file, ending in `.jsonl`."""
    append_timestamp: bool
    """Add the time to the file's name."""


class Config(Section):
    system: SystemConfig
    seed: SeedConfig
    model_path: Text
    """Feeds the actor's and the critic's `model.path`."""
    micro_batch_size_per_gpu: Count
    """Feeds every role's micro-batch size."""
    micro_token_budget: Count | None
    """Tokens in one pass over a prefix tree. Null derives it from the micro-batch size."""
    ppo_mini_batch_size: Count
    """Feeds the actor's and the critic's mini-batch size."""
    grpo_advantage_length_weight: bool
    """Divide GRPO's advantage by the episode's length relative to the batch's mean."""
    actor_rollout_ref: ActorRolloutRefConfig
    critic: CriticConfig
    algorithm: AlgorithmConfig
    trainer: TrainerConfig
    agent_proxy: AgentProxyConfig
    es_manager: EsManagerConfig
    ctx_manager: CtxManagerConfig
    custom_envs: dict[str, TagConfig]
    custom_reward_function: RewardFunctionConfig
    output: OutputConfig

    @property
    def uses_critic(self) -> bool:
        return self.algorithm.adv_estimator == "gae"

    @property
    def uses_kl_in_reward(self) -> bool:
        return self.algorithm.kl_ctrl.kl_coef > 0 and self.algorithm.use_kl_in_reward is not False

    @property
    def uses_reference(self) -> bool:
        return self.uses_kl_in_reward or self.actor_rollout_ref.actor.use_kl_loss

    @property
    def groups_kept(self) -> int:
        """How many groups pass the rollout filter. The small term keeps 0.29 x 100 from rounding down to 28."""
        ratio = self.actor_rollout_ref.rollout.rollout_filter_ratio
        return max(1, int(ratio * self.es_manager.train.env_groups + 1e-9))
