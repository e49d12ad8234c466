"""The keys that say how a batch is learnt from."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ragen.settings.schema.kinds import (
    Count,
    Fraction,
    KlEstimator,
    NonNegative,
    Positive,
    Section,
    Several,
    Text,
)

SOLVER = "solver"
"""The `sft.source` that imitates each environment's `solve()`."""


class KlControlConfig(Section):
    type: Literal["fixed", "adaptive"]
    """`adaptive` moves the coefficient so that the KL approaches `target_kl`."""
    kl_coef: NonNegative
    """Weight of the KL penalty in the reward. Any value above 0 turns the penalty on."""
    horizon: Count
    """Episodes over which the adaptive coefficient changes by at most a fifth."""
    target_kl: Positive
    """The KL per token that the adaptive coefficient aims for."""


class FilterGroupsConfig(Section):
    enable: bool
    """DAPO's dynamic sampling: play more batches, until a batch's worth of groups have scores that differ."""
    max_num_gen_batches: Several
    """The most batches that one step plays. It then trains on the groups that it has found."""


class OverlongConfig(Section):
    enable: bool
    """DAPO's soft penalty for replies that come near `response_length`."""
    len: Count | None
    """The penalty grows over this many tokens before the limit. Null is a fifth of the limit."""
    penalty_factor: Positive
    """The penalty of a reply that reaches the limit."""


class AlgorithmConfig(Section):
    adv_estimator: str
    """The advantage estimator: [a built-in one](algorithms.md#advantage-estimators), or `path/to/file.py:name`."""
    policy_loss: str
    """The loss: [a built-in one](algorithms.md#losses), or `path/to/file.py:name`."""
    options: dict[str, Any]
    """Settings for an advantage estimator or loss of your own."""
    gamma: Fraction
    """Discount per sampled token, in `gae` and `reinforce_plus_plus`."""
    lam: Fraction
    """GAE's lambda."""
    bi_level_gae: bool
    """Run GAE over turns, then over the tokens of each turn."""
    high_level_gamma: Fraction
    """Discount per turn, in bi-level GAE, `monte_carlo` and `gigpo`."""
    norm_adv_by_std_in_grpo: bool
    """Divide the advantages of `grpo` and `gigpo` by their group's standard deviation."""
    step_advantage_weight: NonNegative
    """Weight of `gigpo`'s step advantage beside its episode advantage."""
    soft_advantage_reweight: bool
    """Multiply a group's advantages by the spread of its raw returns, relative to the batch's widest spread."""
    use_kl_in_reward: bool | None
    """Subtract the KL to the reference model from the reward. Null means whenever `kl_coef` is above 0."""
    kl_penalty: KlEstimator
    """Estimator of the KL in the reward."""
    kl_ctrl: KlControlConfig
    filter_groups: FilterGroupsConfig
    overlong_buffer: OverlongConfig


class SftConfig(Section):
    source: Text | None
    """Do [SFT](fine-tuning.md) in place of RL, on `solver`, a run folder, or a file of chats or scored groups."""
    episodes_per_task: Count
    """From a run or scored groups, take at most this many episodes of each task, the best first."""
    min_score: float | None
    """From a run or scored groups, take the episodes that scored at least this. Null takes the successes."""


class CollapseConfig(Section):
    window: Annotated[int, Field(ge=2)]
    """The [collapse monitor](algorithms.md#collapse-monitor) compares averages over this many steps."""
    compute_freq: int
    """Measure mutual information every so many steps; 0 or less never does."""
    num_samples: Annotated[int, Field(ge=2)]
    """At most this many replies are scored, each under the prompts of them all."""
    first_turn_enabled: bool
    """Measure mutual information on first turns."""
    multi_turn_enabled: bool
    """Measure mutual information on later turns, one from each group."""


class RewardFunctionConfig(Section):
    path: Text | None
    """A Python file or module with a function whose result replaces each episode's score."""
    name: Text
    """That function's name."""
