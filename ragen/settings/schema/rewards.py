"""The keys of rewards from a model, and of the mix of all rewards."""

from ragen.settings.schema.kinds import Count, NonNegative, Section

ENV = "env"
"""The part that is the environment's own reward."""
ENV_ALONE = {ENV: 1.0}
MODEL_PARTS = ("vr_cli", "latro", "self_likelihood")


class VrCliConfig(Section):
    thresholds: list[float]
    """Rising percentages by which a reply may lower the perplexity of what followed it."""
    levels: list[float]
    """The reward from each threshold on. Below the first it is 0."""
    max_target_tokens: Count
    """Only this many tokens of what followed are scored."""
    lead_in: str
    """Opens the user's message that tells what followed. It is not scored."""


class LatroConfig(Section):
    kl_coef: NonNegative
    """The paper's beta: what a rationale pays for being likelier under the policy than under the reference."""
    answer_loss_coef: NonNegative
    """The weight of the supervised term, which teaches the gold answer after each rationale."""
    unfinished_penalty: NonNegative
    """Taken from the reward of a rationale that the model did not close."""


class RewardsConfig(Section):
    weights: dict[str, float]
    """The weight of each [part](rewards.md) of the reward: `env`, one that the environment names, or a model's."""
    vr_cli: VrCliConfig
    latro: LatroConfig
