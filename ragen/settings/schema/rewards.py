"""The keys of rewards from a model, and of the mix of all rewards."""

from ragen.settings.schema.kinds import Count, NonNegative, Section

ENV = "env"
"""The part that is the environment's own reward."""
ENV_ALONE = {ENV: 1.0}
MODEL_PARTS = ("vr_cli", "latro", "self_likelihood")


class VrCliConfig(Section):
    thresholds: list[float]
    """The improvements in perplexity, in percent and in rising order, at which [VR-CLI](rewards.md#vr-cli) rises."""
    levels: list[float]
    """The reward from each threshold on. Below the first it is 0."""
    max_target_tokens: Count
    """Only this many tokens of the text that followed the reply are scored."""
    lead_in: str
    """The start of the user message that holds that text. It is not scored."""


class LatroConfig(Section):
    kl_coef: NonNegative
    """[LaTRO's](rewards.md#latro) beta: the weight of the KL penalty on the thinking."""
    answer_loss_coef: NonNegative
    """The weight of the supervised term, which teaches the gold answer after the thinking."""
    unfinished_penalty: NonNegative
    """Subtracted from the reward if the model did not close its thinking."""


class RewardsConfig(Section):
    weights: dict[str, float]
    """The weight of each [part](rewards.md) of the reward: `env`, one that the environment names, or a model's."""
    vr_cli: VrCliConfig
    latro: LatroConfig
