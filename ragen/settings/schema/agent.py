"""The keys of rollouts: turns, prompts, environments and their mix."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from ragen.errors import suggest
from ragen.settings.schema.api import ServerConfig
from ragen.settings.schema.kinds import (
    MAX_EPISODES,
    Count,
    Episodes,
    Fraction,
    Natural,
    NoneOrSeveral,
    Positive,
    Section,
    Several,
    Share,
    Text,
    TopK,
)


class RewardNormalizationConfig(Section):
    grouping: Literal["state", "inductive", "batch"]
    """Normalise returns within each group (`state`), within each tag (`inductive`), or over the batch."""
    method: Literal["identity", "mean", "mean_std", "asym_clip"]
    """Leave returns alone, centre them, standardise them, or standardise and clip to [-1, 3]."""


class PartConfig(Section):
    """A parser or a tool. A name alone stands for `{type: NAME}`, and further keys are its settings."""

    model_config = ConfigDict(extra="allow")

    type: Text

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value


class ParserConfig(PartConfig):
    reward: float = 0.0
    failure_reward: float = 0.0
    feedback: str | None = None
    format: str | None = None


class McpServerConfig(Section):
    """The settings of a tool whose type is `mcp`."""

    command: Annotated[list[Text], Field(min_length=1)] | None = None
    env: dict[str, Text | Literal[""]] = Field(default_factory=dict)
    url: Text | None = None
    headers: dict[str, Text] = Field(default_factory=dict)
    tools: Annotated[list[Text], Field(min_length=1)] | None = None
    start_timeout_s: Positive = 60.0

    @model_validator(mode="before")
    @classmethod
    def _explain_slips(cls, settings: dict[str, Any]) -> dict[str, Any]:
        for key in sorted(settings.keys() - cls.model_fields.keys()):
            raise ValueError(f"An MCP server has no key '{key}'. {suggest(key, cls.model_fields)}")
        if isinstance(settings.get("command"), str):
            raise ValueError("An MCP server's command is run with no shell. List its words: [python, server.py].")
        return settings

    @model_validator(mode="after")
    def _is_one_server(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("Give an MCP server either a command, such as [python, server.py], or a url.")
        if self.env if self.url else self.headers:
            raise ValueError("An MCP server's env goes with a command, and its headers with a url.")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError("Write an MCP server's whole url, such as http://localhost:8000/mcp.")
        return self


class ToolConfig(PartConfig):
    name: Text | None = None
    description: Text | None = None

    @property
    def mcp_server(self) -> McpServerConfig | None:
        """Its keys are not fields of this class, because a function of the user's may have a setting named `url`."""
        return McpServerConfig.model_validate(self.model_extra) if self.type == "mcp" else None

    @model_validator(mode="after")
    def _check_mcp_server(self) -> Self:
        if self.mcp_server and (self.name or self.description):
            raise ValueError("An MCP server names and describes its own tools. Drop name and description.")
        return self


class BestOfNConfig(Section):
    n: Several
    """Replies to sample at each turn in training, for [best-of-N](multi-agent.md#best-of-n). 1 turns it off."""
    gamma: Fraction
    """Discounts later turns' rewards in a candidate's score."""
    unplayed_future: Literal["group_mean", "zero"]
    """The return assumed after a move that was not played: that of the group's other episodes, or none."""


class MemoryConfig(Section):
    enable: bool
    """Keep the `<memory>` [notes](multi-agent.md#memory) of replies, and fill `{notes}` with the most relevant."""
    top_k: Count
    """Notes shown in a turn."""
    capacity: Count
    """Notes kept for an episode. The oldest go first."""
    note_tokens: Count
    """The length of a note under `constrain_actions`."""
    note_chars: Count
    """The most characters in a note. A longer one is cut."""
    encoder: Text
    """The sentence encoder that judges relevance, as a folder or a hub name."""


class AgentProxyConfig(Section):
    max_turn: Count
    """The most turns in an episode. Replies that call tools do not count."""
    max_actions_per_turn: Several
    """The most actions in one reply. Further ones are dropped."""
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
    drop_earlier_thinking: bool
    """Show earlier answers without their thinking."""
    parsers: list[ParserConfig]
    """A [chain of parsers](tools.md#parsers) that reads replies. With none, replies use the default format."""
    end_on_no_action: bool
    """A reply with no valid action ends its episode as a failure."""
    tools: list[ToolConfig]
    """[Functions](tools.md#tools) and [MCP servers](tools.md#mcp-servers) that the model may call before it answers."""
    max_tool_calls: Count
    """The most tool calls before each answer."""
    tool_timeout_s: Positive | None
    """A tool that takes longer is reported to the model as failed. Null waits for ever."""
    max_tool_result_chars: Count
    """The most characters in a tool's result. A longer one is cut."""
    use_turn_scores: bool
    """Place each turn's reward on that turn's last token, and not on the episode's last token."""
    reward_normalization: RewardNormalizationConfig
    best_of_n: BestOfNConfig
    memory: MemoryConfig
    api_players: dict[str, ServerConfig]
    """API models that a game can seat as `api:NAME`. Each has a `model`, and any key of a [server](api-models.md)."""


class EnvMixConfig(Section):
    tags: Annotated[list[str], Field(min_length=1)]
    """The [environments](environments.md) to play, as tags of `custom_envs`."""
    n_groups: list[Natural] | None
    """Groups for each tag, adding up to `env_groups`. Null splits them evenly."""

    def group_tags(self, groups: int) -> list[str]:
        """The tag of each group, in order."""
        each, extra = divmod(groups, len(self.tags))
        counts = self.n_groups or [each + (index < extra) for index in range(len(self.tags))]
        return [tag for tag, count in zip(self.tags, counts, strict=True) for _ in range(count)]


class SplitConfig(Section):
    env_groups: Episodes
    """Tasks in a batch."""
    group_size: Episodes
    """Episodes on each task."""
    env_configs: EnvMixConfig

    @property
    def most_episodes(self) -> int:
        return self.env_groups * self.group_size

    def group_tags(self) -> list[str]:
        return self.env_configs.group_tags(self.env_groups)


def _number_or_all(value: Any) -> Any:
    if value != "all" and not (type(value) is int and 1 <= value <= MAX_EPISODES):
        raise ValueError(f"Give a number from 1 to {MAX_EPISODES:,}, or all.")
    return value


class ValidationConfig(SplitConfig):
    env_groups: Annotated[int | Literal["all"], BeforeValidator(_number_or_all)]  # type: ignore[assignment]
    """The most [different tasks](running.md#which-tasks-are-scored) to play, up to 1,000,000. `all` plays every one."""

    @property
    def most_episodes(self) -> int:
        return MAX_EPISODES if self.env_groups == "all" else self.env_groups * self.group_size

    def group_tags(self) -> list[str]:
        """With `all`, only the data says how many groups a tag has. Then it is here once, or `n_groups` times."""
        return self.env_configs.group_tags(len(self.env_configs.tags) if self.env_groups == "all" else self.env_groups)


class StageConfig(EnvMixConfig):
    """A mix that lasts until either of its ends is reached."""

    n_groups: list[Natural] | None = None
    until_step: Count | None = None
    until_success: Fraction | None = None


class CurriculumConfig(Section):
    stages: list[StageConfig]
    """Mixes of tags to train on before `train.env_configs`. See [curriculum](algorithms.md#curriculum)."""
    window: Count
    """`until_success` is compared with the mean over this many steps."""
    retire_at: Share | None
    """A task is not drawn again once this share of a group has solved it. Null retires none."""


class EsManagerConfig(Section):
    format_penalty: float
    """Added to the reward of a turn that has no action, or an unknown one."""
    train: SplitConfig
    val: ValidationConfig
    curriculum: CurriculumConfig
    held_out_from: Text | None = None
    """An evaluation leaves out the training data of this checkpoint's run. `ragen eval RUN` sets it."""

    def played_tags(self, training: bool = True) -> list[str]:
        """Those of validation, then with `training` any others of training."""
        return list(dict.fromkeys([*self.val.group_tags(), *(self.train_tags() if training else ())]))

    def train_tags(self) -> list[str]:
        """Every tag that training can meet."""
        mixes = [*self.curriculum.stages, self.train.env_configs]
        return list(dict.fromkeys(tag for mix in mixes for tag in mix.group_tags(self.train.env_groups)))


class PromptsConfig(Section):
    system: str
    """The system message. An empty one is left out."""
    task: str
    """The [template](environments.md#prompts) for the start of the first user message."""
    feedback: str
    """The template for the start of later user messages."""
    turn: str
    """The template for the end of every user message."""
    warning: str
    """Fills `{warning}` after a turn with no valid action, unless a parser has given feedback."""
    cut_off: str
    """Fills `{warning}` instead when that reply reached `response_length`."""
    tools: str
    """Added to the system message if the chat template does not list tools. `{tools}` stands for their schemas."""
    tools_spent: str
    """Follows the result of the last tool call that is allowed."""


class CtxManagerConfig(Section):
    prompts: PromptsConfig


class TagConfig(Section):
    """One entry of `custom_envs`. Users add their own, so here the defaults are in the schema."""

    env_type: Text
    """A registered type, `path/to/file.py:Class` or `module:Class`."""
    max_actions_per_traj: Count = 10
    """The most actions in an episode."""
    env_instruction: str = ""
    """Fills `{instruction}` in the prompt."""
    max_tokens: Count = 100
    """Fills `{max_tokens}` in the prompt: a hint, not a limit."""
    split_actions: bool = True
    """False takes a whole answer as one action, even where it holds `action_sep`, as a program or a formula may."""
    parsers: list[ParserConfig] | None = None
    """Replaces `agent_proxy.parsers` for this tag."""
    tools: list[ToolConfig] | None = None
    """Replaces `agent_proxy.tools` for this tag."""
    parallel_friendly: bool = False
    """Run these environments and their tools in threads, which helps those that wait."""
    max_workers: Several = 32
    """Threads for a `parallel_friendly` tag."""
    actors: NoneOrSeveral = 0
    """Host these environments in this many [Ray actors](environments.md#in-ray-actors). 0 keeps them in the driver."""
    timeout_s: Positive | None = 60
    """An episode ends as `error` if its reset, a turn or its custom reward takes longer. Null waits for ever."""
    seats: dict[str, Text] = Field(default={})
    """In a game, the seats that have a fixed [player](multi-agent.md#players), as a mapping from seat to player."""
    opponents: list[Text] = Field(default=["bot:random"], min_length=1)
    """In a game, the players that the remaining seats are drawn from, unless a league fills them."""
    warm_up: list[NoneOrSeveral] = Field(default=[0, 0], min_length=2, max_length=2)
    """The fewest and the most random steps that lead to a training group's [shared start](multi-agent.md#forking)."""
    reward_weights: dict[str, float] | None = None
    """Replaces `rewards.weights` for this tag."""
    env_config: dict[str, Any] | None = None
    """Arguments of the environment's config."""
