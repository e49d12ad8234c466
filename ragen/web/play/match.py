"""One game in play. Every reply, whoever wrote it, goes through the managers that a rollout uses."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ragen.engine.interface import Request
from ragen.env.multi_agent import BOT, RESULTS, check_names
from ragen.errors import ConfigError, DataError, RagenError
from ragen.llm_agent import env_calls
from ragen.llm_agent.ctx_manager import ContextManager
from ragen.llm_agent.env_calls import Observation
from ragen.llm_agent.env_state import EnvState
from ragen.llm_agent.es_manager import EnvStateManager
from ragen.llm_agent.fault_isolation import isolated_call
from ragen.llm_agent.games.players import Lineup, MatchSpec
from ragen.llm_agent.games.state import Seat
from ragen.rollout import LEARNER, THINK, Reply, TextCompletion, Turn
from ragen.seeds import derive_seed
from ragen.settings.schema import Config
from ragen.web.play.catalogue import DIPLOMACY, default_bot
from ragen.web.play.saves import ALONE, UNKNOWN, GameSetup, GameSummary, SavedGame, SavedMove, digest

Result = TypeVar("Result")

OPPONENT = "opponent"
"""The lineup's name for every other seat's player. It is the same for all, so any player can replace any other."""
PHASES_IN_A_YEAR = 5


class MoveRefused(RagenError):
    """The request was turned down before it changed anything, so the game can stay open."""


class PlayedMove(NamedTuple):
    """A move, with what the environment made of it."""

    saved: SavedMove
    turn: Turn
    was_run: bool
    """False where an environment with one seat knew none of its actions."""


class Match:
    """A saved game brought to life: its environment, rebuilt by replaying the moves, and an agent for each seat.

    Use it from one thread. After any error but `MoveRefused`, close it and open the saved game again.
    """

    def __init__(self, record: SavedGame, config: Config) -> None:
        self.record, self.setup = record, record.setup
        self.config = _for_one_game(config, self.setup)
        self.contexts = ContextManager(self.config, None, "val")
        """It has no tokenizer, and serves all that is plain text: a person's replies, a server's, and the export."""
        self._open()

    @property
    def own(self) -> EnvState:
        """The agent that the page shows."""
        return self.agents[self.setup.seat]

    @property
    def is_over(self) -> bool:
        return self.instance.episode.outcome is not None

    def due(self) -> list[str]:
        """The seats that are to move."""
        return [_seat_of(agent) for agent in self.instance.waiting()]

    def expect_own_turn(self, revision: int) -> None:
        if revision != self.record.revision:
            raise MoveRefused("The game has moved on since this page showed it, so that move was not played.")
        if self.setup.seat not in self.due():
            raise MoveRefused("This game is over." if self.own.episode.outcome else "Another seat is to move first.")

    def request(self, seat: str, contexts: ContextManager) -> Request | None:
        """None where the context leaves no room for a reply."""
        agent, setup = self.agents[seat], self.setup
        seed = derive_seed(setup.seed, setup.attempt, seat, len(agent.episode.turns))
        retries = len(self.record.taken_back)  # with the same seed, a model would repeat the reply that was taken back
        return contexts.get_lm_inputs(agent, derive_seed(seed, retries) if retries else seed)

    def read(self, seat: str, contexts: ContextManager, request: Request, reply: Reply) -> Turn:
        return self._isolated(lambda: contexts.get_env_inputs(self.agents[seat], request, reply))

    def reply_with(self, actions: Sequence[str], thought: str = "") -> str:
        """The text in which a model would give `actions`."""
        form = self.contexts.format_of(self.setup.tag)
        return (THINK + thought if form.thinks else form.prefill) + "".join(form.pieces(actions))

    def play(self, seat: str, turn: Turn) -> None:
        """Play and record a turn, and then those of the bots that are due."""
        self._record(seat, turn)
        self.play_bots()

    def play_bots(self) -> None:
        """A bot in the page's own seat is being watched, and waits to be asked."""
        players, own = self.setup.players, self.setup.seat
        while bots := [seat for seat in self.due() if seat != own and players[seat].startswith(BOT)]:
            self._record(bots[0], self.bot_turn(bots[0]))

    def bot_turn(self, seat: str) -> Turn:
        """It is written as a model's reply, since it may be exported, or shown to a model that takes the seat."""
        turn, form = self._bots_answer(seat), self.contexts.format_of(self.setup.tag)
        if form.can_write or form.is_games_own:
            turn.text = self.reply_with(turn.actions)
        turn.observation, turn.reply.written = self.agents[seat].views[-1].observation, TextCompletion("", turn.text)
        return turn

    def hold(self, actions: list[str]) -> None:
        """Keep the actions of a turn that the person has not ended."""
        self.record.held = actions
        self._count_change(self.setup.seat)

    def overflow(self) -> None:
        self.record.overflowed = True
        self._count_change(self.setup.seat)
        self._end_by_overflow()

    def take_back(self) -> None:
        """Undo what ended the game: the last move, or the overflow of a context."""
        if self.record.overflowed:
            self.record.overflowed = False
        else:
            self.record.taken_back.append(self.record.moves.pop())
        self._count_change(self.setup.seat)
        self._reopen()

    def change_players(self, players: Mapping[str, str]) -> None:
        """Give seats to other players from now on. The moves so far keep those who made them."""
        for seat, player in players.items():
            self.setup.players[seat] = player
            self._count_change(seat)
        self._reopen()
        self.play_bots()

    def ask(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call `function` with the environment."""
        return self._isolated(lambda: self.instance.ask(function, *arguments))

    def observation_after(self, actions: list[str]) -> Observation | None:
        """What a copy of the environment shows after `actions`. None if they end the episode, or there is no copy."""
        return self.ask(_observation_after, actions)

    def hint(self) -> list[str]:
        """The solver's plan from where the held actions lead."""
        return self.ask(lambda env: env_calls.solution(_copy_after(env, self.record.held) if self.record.held else env))

    def summary(self) -> GameSummary:
        episode = self.own.episode
        result = next(
            (result for result in RESULTS if isinstance(self.own, Seat) and episode.metrics.get(result)), None
        )
        fields = {"turns": len(episode.turns), "reward": episode.reward, "outcome": episode.outcome, "result": result}
        return GameSummary.model_validate(fields)

    def close(self) -> None:
        self._envs.close()

    def _open(self) -> None:
        # With memory on, the manager would load an encoder that only a full notebook needs.
        without_encoder = self.config.with_changes({"agent_proxy": {"memory": {"enable": False}}})
        self._envs = EnvStateManager(without_encoder, self.setup.split)
        self.played: list[PlayedMove] = []
        try:
            self._replay()
        except BaseException:
            self.close()
            raise

    def _reopen(self) -> None:
        self.close()
        self._open()

    def _replay(self) -> None:
        self._envs.matchmaker, self._envs.attempt = self._lineup, self.setup.attempt
        self.agents = {_seat_of(agent): agent for agent in self._envs.reset(self.setup.seed)}
        [self.instance] = self._envs.instances
        self._raise_any_fault()
        self._check_seats()
        for number, move in enumerate(self.record.moves, 1):
            if move.seat not in self.due() or move.saw != digest(self.agents[move.seat].views[-1].observation):
                raise DataError(
                    f"This game cannot be replayed: at move {number}, {self.setup.tag} shows something else than it "
                    "did. Restore the environment and its settings as they were, or delete the game."
                )
            move.player = move.player or self._maker_in_format_1(move)
            observation = self.agents[move.seat].views[-1].observation
            self._step(move, move.turn(observation, self.setup.players[move.seat]))
        if self.record.overflowed:
            self._end_by_overflow()

    def _maker_in_format_1(self, move: SavedMove) -> str:
        """There, a seat could pass only from an opposing model to the tag's bot, whose moves follow from the seed."""
        player = self.setup.players[move.seat]
        may_stand_in = move.seat != self.setup.seat and player == default_bot(self.config, self.setup.tag)
        return UNKNOWN if may_stand_in and move.text != self._bots_answer(move.seat).text else player

    def _bots_answer(self, seat: str) -> Turn:
        agent = self.agents[seat]
        assert isinstance(agent, Seat)
        return self._isolated(lambda: agent.bot_turn(self.setup.players[seat].removeprefix(BOT)))

    def _end_by_overflow(self) -> None:
        self._isolated(lambda: self.instance.end("overflow"))

    def _lineup(self, spec: MatchSpec) -> Lineup:
        return {seat: LEARNER if seat == self.setup.seat else OPPONENT for seat in spec.seats}

    def _check_seats(self) -> None:
        players, tag = self.setup.players, self.setup.tag
        if players.keys() != self.agents.keys() or self.setup.seat not in players:
            seats = "has one seat, with an empty name" if ALONE in self.agents else f"seats {', '.join(self.agents)}"
            raise ConfigError(f"{tag} {seats}. Name a player for each seat, and take one of them.")
        if ALONE not in self.agents:
            check_names(self.instance.env, (), players.values(), "This game")
        elif self.setup.player.startswith(BOT):
            raise ConfigError(f"{tag} has one seat, and so no bots. Play it yourself, or choose a model.")

    def _record(self, seat: str, turn: Turn) -> None:
        move = SavedMove.of(seat, self.setup.players[seat], self.agents[seat].views[-1].observation, turn)
        self._step(move, turn)
        move.tool_calls = turn.tool_calls  # which have their results by now
        self.record.moves.append(move)
        if seat == self.setup.seat:
            self.record.held = []
        self._count_change(seat)

    def _count_change(self, seat: str) -> None:
        self.record.version += 1
        self.record.revision += seat == self.setup.seat

    def _step(self, move: SavedMove, turn: Turn) -> None:
        agent = self.agents[move.seat]
        actions_before = agent.actions_taken
        self._envs.step(agent, turn)
        self._raise_any_fault()
        self.played.append(PlayedMove(move, turn, move.seat != ALONE or agent.actions_taken > actions_before))

    def _isolated(self, action: Callable[[], Result]) -> Result:
        results = isolated_call(self.instance, lambda _: [action()])
        self._raise_any_fault()
        assert results is not None
        return results[0]

    def _raise_any_fault(self) -> None:
        if self.instance.episode.outcome == "error":
            raise RagenError(f"{self.setup.tag} failed, and the game stays as it was: {self.instance.episode.error}")


def _seat_of(agent: EnvState) -> str:
    return agent.name if isinstance(agent, Seat) else ALONE


def _copy_after(env: Any, actions: list[str]) -> Any:
    """A copy of `env` that has played `actions`, or None if they end its episode."""
    twin = env_calls.fork(env)
    return None if env_calls.act(twin, actions, len(actions)).done else twin


def _observation_after(env: Any, actions: list[str]) -> Observation | None:
    try:
        twin = _copy_after(env, actions)
    except Exception:  # it cannot be copied, or has a fault that playing the turn will report
        return None
    return None if twin is None else env_calls.look(twin)


def _for_one_game(config: Config, setup: GameSetup) -> Config:
    """One episode from its very start, in this process. Prompts and the form of replies stay as they are."""
    entry, turns = config.custom_envs[setup.tag], config.agent_proxy.max_turn
    entry = entry.model_copy(update={"actors": 0, "parallel_friendly": False, "warm_up": [0, 0], "reward_weights": {}})
    if setup.horizon is not None:
        if entry.env_type not in DIPLOMACY:
            raise ConfigError(f"{setup.tag} has no horizon. Leave it out.")
        settings = {**(entry.env_config or {}), "horizon": setup.horizon, "long_horizon_probability": 0.0}
        turns = max(turns, (setup.horizon + 1) * (PHASES_IN_A_YEAR + 2 * settings.get("negotiation_rounds", 1)))
        budget = max(turns, entry.max_actions_per_traj)
        entry = entry.model_copy(update={"env_config": settings, "max_actions_per_traj": budget})
    mix = {"env_groups": 1, "group_size": 1, "env_configs": {"tags": [setup.tag], "n_groups": None}}
    return config.with_changes(
        {
            "custom_envs": {setup.tag: entry},
            "es_manager": {"train": mix, "val": mix, "curriculum": {"stages": []}},
            "agent_proxy": {"max_turn": turns},
            "trainer": {"validation_steps": 1},
            "custom_reward_function": {"path": None},
        }
    )
