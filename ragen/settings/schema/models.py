"""The keys of `actor_rollout_ref` and `critic`."""

from datetime import date
from typing import Annotated, Any, Literal, cast

from omegaconf import OmegaConf
from pydantic import AfterValidator, Field, model_validator

from ragen.settings.schema.api import ApiConfig
from ragen.settings.schema.kinds import (
    Count,
    Fraction,
    KlEstimator,
    NoneOrSeveral,
    NonNegative,
    Positive,
    Section,
    Several,
    Share,
    Text,
    Tokens,
    TopK,
)

CPU_CACHE_GB = 4.0
RANDOM = "random:"


class FsdpConfig(Section):
    param_offload: bool | None
    """Keep weights, gradients and optimiser state in CPU memory. GPUs only. Null leaves it to the [plan](memory.md)."""
    optimizer_offload: bool | None
    """Keep optimiser state in CPU memory. GPUs only. Null leaves it to the [plan](memory.md)."""


class OptimConfig(Section):
    lr: NonNegative
    """AdamW's learning rate, at the peak of its [schedule](algorithms.md#learning-rates)."""
    lr_warmup_steps: Annotated[int, Field(ge=-1), AfterValidator(lambda steps: max(0, steps))]
    """The learning rate rises linearly over this many training steps; 0 or -1 is no warm-up."""
    warmup_style: Literal["constant", "linear", "cosine"]
    """How the rate falls after the warm-up, until the run's end."""
    min_lr_ratio: Fraction
    """The share of `lr` that the schedule decays towards."""
    betas: Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=2, max_length=2)]
    """AdamW's two decay rates."""
    weight_decay: NonNegative
    """AdamW's weight decay."""


class LoraConfig(Section):
    rank: NoneOrSeveral
    """Sets the actor's and the critic's `lora_rank`. 0 trains all weights."""
    alpha: Positive
    """Sets the actor's and the critic's `lora_alpha`."""
    target_modules: Text | list[Text]
    """Sets the actor's and the critic's `target_modules`."""
    base_dtype: Literal["auto", "nf4"]
    """Sets the actor's and the critic's `base_dtype`."""


class ModelConfig(Section):
    path: Text
    """A model or an adapter, as a folder, a hub name or `name@revision`; or `random:TYPE` for random weights."""
    override_config: dict[str, Any]
    """Fields of the Hugging Face config to change, in any model."""
    random_shape: dict[str, Any] | None = Field(default=None, exclude=True)
    """Fields of the Hugging Face config for a `random:` model alone. `override_config` takes precedence."""
    revisions: dict[str, Text] = Field(default={})
    """The commit to load for each hub name, players' included. A run keeps those that it began with."""
    trust_remote_code: bool
    """Run the Python code that comes with the model."""
    enable_gradient_checkpointing: Literal[True, False, "selective"] | None
    """Recompute each layer in the backward pass; `selective` keeps matrix products. Null leaves it to the plan."""
    lora_rank: NoneOrSeveral
    """Train a LoRA adapter of this rank; 0 trains all weights."""
    lora_alpha: Positive
    """The adapter's output is scaled by this over its rank."""
    target_modules: Text | list[Text]
    """The layers that get an adapter: `all-linear`, or a list of names such as `[q_proj, v_proj]`."""
    base_dtype: Literal["auto", "nf4"]
    """How the weights under an adapter are kept: `auto` is `rollout.dtype`, and `nf4` is QLoRA's 4 bits."""

    @property
    def source(self) -> str:
        """`path`, with the commit that `revisions` gives it. This is what to fetch."""
        return at_revision(self.path, self.revisions)

    @model_validator(mode="before")
    @classmethod
    def _shape_a_random_model(cls, raw: Any) -> Any:
        """From here on, and in a stored config, `override_config` holds all that is changed in the model."""
        if not isinstance(raw, dict) or not str(raw.get("path")).startswith(RANDOM):
            return raw
        shape, changes = raw.get("random_shape"), raw.get("override_config")
        if not (shape and isinstance(shape, dict) and isinstance(changes, dict)):
            return raw
        return raw | {"override_config": laid_over(shape, changes)}


def at_revision(path: str, revisions: dict[str, str]) -> str:
    return f"{path.partition('@')[0]}@{revisions[path]}" if path in revisions else path


def laid_over(shape: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(OmegaConf.merge(shape, changes)))


class PolicyModelConfig(ModelConfig):
    custom_chat_template: Text | None
    """A Jinja chat template, or the path of a `.jinja` file, used in place of the model's own."""
    template_date: Annotated[Text, AfterValidator(lambda text: date.fromisoformat(text).isoformat())] | None = None
    """The day, as YYYY-MM-DD, that a chat template prints as today's. Null is the day on which the run began."""
    processor_kwargs: dict[str, Any] = Field(default={})
    """Options of a vision-language model's [image processor](images.md), such as `{do_image_splitting: false}`."""


class CriticModelConfig(ModelConfig):
    fsdp_config: FsdpConfig


class LearnerConfig(Section):
    ppo_mini_batch_size: Count
    """Episodes in one optimiser step."""
    ppo_micro_batch_size_per_gpu: Count | None
    """A training pass holds as many tokens as this many of the longest turns. Null: the plan decides."""
    ppo_epochs: Several
    """Passes over each batch of rollouts."""
    shuffle: bool
    """Shuffle episodes before each epoch's mini-batches are chosen."""
    grad_clip: Positive
    """The gradient is scaled down to this norm."""
    loss_agg_mode: Literal[
        "token-mean", "seq-mean-token-mean", "seq-mean-token-sum", "seq-mean-token-sum-norm", "prompt-mean-token-mean"
    ]
    """How token losses are averaged over a mini-batch. A sequence is an episode, and a prompt a group."""
    optim: OptimConfig


class ActorConfig(LearnerConfig):
    use_ref: bool
    """Allow a reference model. It is loaded only when a KL term needs it."""
    entropy_coeff: NonNegative
    """Weight of the entropy bonus."""
    use_kl_loss: bool
    """Add the KL to the reference model to the loss."""
    kl_loss_coef: NonNegative
    """Weight of the KL term in the loss."""
    kl_loss_type: KlEstimator
    """Estimator of the KL term in the loss."""
    clip_ratio_low: Fraction
    """The probability ratio is clipped below at 1 minus this."""
    clip_ratio_high: NonNegative
    """The probability ratio is clipped above at 1 plus this."""
    clip_ratio_c: Annotated[float, Field(gt=1)] | None
    """Dual-clip PPO: where the advantage is negative, the probability ratio is capped at this. Null is no cap."""
    tis_imp_ratio_cap: Annotated[float, Field(ge=1)] | None
    """The cap of [truncated importance sampling](async.md#importance-correction). Null is off, or 2 with lag."""
    filter_loss_scaling: Literal["none", "linear", "sqrt"]
    """Multiply advantages by 1, by the share of groups that the filter kept, or by its root."""
    fsdp_config: FsdpConfig


class CriticConfig(LearnerConfig):
    enable: bool | None
    """Train a critic, for an advantage estimator of your own that reads values. Null means with `gae`."""
    cliprange_value: Positive
    """A value that moves further than this within a step gets no more gradient."""
    model: CriticModelConfig


class RefConfig(Section):
    log_prob_micro_batch_size_per_gpu: Count | None
    """A reference pass holds as many tokens as this many of the longest turns. Null: the plan decides."""
    fsdp_config: FsdpConfig


class TeacherConfig(Section):
    path: Text | None
    """A model to [distil](algorithms.md#distillation), named as `model_path` is. It needs the student's tokenizer."""
    kl_coef: Positive
    """Weight of the reverse KL to the teacher, beside the advantages that rewards give."""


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
    name: Literal["auto", "torch", "vllm", "vllm_server", "api"]
    """The [engine](engines.md) that samples. `auto` is vLLM where it is installed and has a GPU, and else `torch`."""
    dtype: Literal["auto", "float32", "bfloat16"]
    """Precision of sampling and of training passes; trained weights are kept in fp32. `auto` is bf16 on GPUs only."""
    log_prob_micro_batch_size_per_gpu: Count | None
    """A scoring pass of the actor holds as many tokens as this many of the longest turns. Null: the plan decides."""
    max_model_len: Tokens
    """Limit on context plus reply. An episode with no room for `response_length` more ends as `overflow`."""
    response_length: Tokens
    """Limit on new tokens in a turn."""
    max_num_batched_tokens: Count
    """Limit on tokens in one pass of the engine."""
    max_num_seqs: Count
    """Limit on replies that a worker decodes at once."""
    gpu_memory_utilization: Share | None
    """The share of a GPU's memory that the engine's weights and cache may take. Null leaves it to the plan."""
    kv_cache_gb: Positive | None
    """Limit on a worker's key-value cache. Null is up to 4 on a CPU, and follows `gpu_memory_utilization` on a GPU."""
    tensor_model_parallel_size: Several
    """GPUs that each vLLM replica is split over."""
    replicas: Several | None
    """vLLM replicas on GPUs of their own. With null, replicas share the workers' GPUs."""
    enforce_eager: bool
    """vLLM neither compiles the model nor captures CUDA graphs: it starts sooner and samples more slowly."""
    free_cache_engine: bool
    """Where vLLM shares the workers' GPUs, it sleeps during each update, and leaves them its memory."""
    max_loras: Several
    """[Other players](engines.md#other-players) that a worker keeps loaded, and adapters in one batch of vLLM."""
    engine_kwargs: dict[str, Any]
    """Further arguments of vLLM's engine."""
    server_urls: list[Text]
    """For `vllm_server`, the address of each `vllm serve`."""
    server_wait_s: NonNegative
    """How long to wait for a server that is not up yet."""
    weight_transfer: Literal["auto", "files", "nccl"]
    """How whole weights reach vLLM. `auto` is IPC or NCCL for replicas on GPUs, and otherwise files."""
    weights_dir: Text | None
    """Where weights and adapters are written for vLLM, which must see the same path. Null is in the run's folder."""
    temperature: NonNegative
    """Temperature of training rollouts."""
    top_p: Share
    """Sample from the likeliest tokens that hold this much probability."""
    top_k: TopK
    """Sample from this many of the likeliest tokens; -1 or 0 is no limit."""
    ignore_eos: bool
    """Sample exactly `response_length` tokens, past any end token or stop string. For benchmarks."""
    rollout_filter_ratio: Share
    """The share of groups that is trained on, rounded down to at least one. `rollout_filter_value` replaces it."""
    rollout_filter_strategy: Literal["top_p", "top_k", "top_k_abs", "min_p"]
    """How `rollout_filter_value` decides how many groups are kept."""
    rollout_filter_value: Positive | None
    """The share or count that `rollout_filter_strategy` uses. See [the filter](algorithms.md#the-rollout-filter)."""
    rollout_filter_top_p_prob_mode: Literal["linear", "softmax"]
    """Whether the `top_p` filter adds up the groups' metrics, or their softmax."""
    rollout_filter_selection_eps: NonNegative
    """Linear `top_p` stops this far short of its sum, so that a batch with no signal keeps nothing."""
    rollout_filter_include_zero: bool
    """False first drops the groups whose metric is 0."""
    rollout_filter_empty_stop_steps: Count
    """The run stops after this many steps in a row in which the filter kept nothing."""
    rollout_filter_type: Literal["largest", "smallest"]
    """Keep the groups with the largest or the smallest metric."""
    rollout_filter_metric: Literal["reward", "reward_variance", "reward_sum", "entropy", "entropy_variance", "length"]
    """Rank groups by their episodes' raw returns, entropies or lengths: the mean, standard deviation or sum."""
    val_kwargs: ValSamplingConfig
    api: ApiConfig

    def filter_rule(self) -> tuple[str, float]:
        """The filter's strategy and value. A ratio is the original's way to write `top_k`."""
        if self.rollout_filter_value is None:
            return "top_k", self.rollout_filter_ratio
        return self.rollout_filter_strategy, self.rollout_filter_value


class ActorRolloutRefConfig(Section):
    model: PolicyModelConfig
    actor: ActorConfig
    ref: RefConfig
    rollout: RolloutConfig
