"""One game and its episodes: gathers the answers of the active seats, and steps when they are all in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ragen.env.multi_agent import RESULTS, result_of
from ragen.llm_agent import env_calls
from ragen.llm_agent.env_calls import ActionResult, Observation
from ragen.llm_agent.env_state import EnvInstance, EnvState
from ragen.llm_agent.games import game_calls
from ragen.llm_agent.games.players import BOT, Lineup
from ragen.rollout import LEARNER, Context, Episode, Outcome, Reply, Seating, Turn
from ragen.seeds import derive_seed


@dataclass
class GameState(EnvInstance):
    """A running game, with a `Seat` for each agent.

    Its own `episode` has no turns. That only records the game's number, its task, and how it ended.
    """

    seats: dict[str, "Seat"] = field(default_factory=dict)
    chance_seed: int = 0
    _answers: dict[str, Turn | None] = field(default_factory=dict)
    """For each active seat, its answer once it has given one."""
    _reports_success: bool = False

    def seat_players(self, lineup: Lineup, games: int, groups: int) -> None:
        """Make the seats. A batch has `games` games in `groups` groups, so those offsets keep every id distinct."""
        game = self.episode
        for place, (seat, player) in enumerate(lineup.items()):
            episode = Episode(game.id + place * games, game.tag, game.seed, game.group + place * groups)
            episode.policy, episode.seating = player, Seating(game.id, seat, player)
            is_trained = self.is_trained and player == LEARNER
            extensions = self.extensions if is_trained else ()
            self.seats[seat] = Seat(
                self.env, episode, self.config, is_trained=is_trained, extensions=extensions, game=self, name=seat
            )

    def agents(self) -> list[EnvState]:
        return list(self.seats.values())

    def episodes(self) -> list[Episode]:
        """A game that failed before anyone was seated still counts as an error."""
        return [seat.episode for seat in self.seats.values()] or [self.episode]

    def waiting(self) -> list[EnvState]:
        return [self.seats[seat] for seat, answer in self._answers.items() if answer is None]

    def begin(self, chance_seed: int) -> None:
        self.chance_seed = chance_seed
        self.ask(env_calls.seed_episode, chance_seed)
        self._start_round()

    def answer(self, seat: str, turn: Turn) -> None:
        self._answers[seat] = turn
        answers = {seat: turn for seat, turn in self._answers.items() if turn is not None}
        if len(answers) == len(self._answers):
            for name, result in self.ask(game_calls.act, actions_of(answers)).items():
                self._reports_success |= "success" in result.info
                self.seats[name].receive(result, answers.get(name))
            self._start_round()

    def end(self, outcome: Outcome, error: str | None = None) -> None:
        """Cut the game short. An error spoils every seat's episode, even one that had ended."""
        if self.episode.outcome == "error":
            return
        self.episode.outcome, self.episode.error, self._answers = outcome, error, {}
        for seat in self.seats.values():
            if outcome == "error" or seat.episode.outcome is None:
                seat.end(outcome, error)
        if outcome != "error":
            saved_game = self.ask(game_calls.saved_game)
            for seat in self.seats.values():
                seat.seating.saved_game = saved_game

    def _start_round(self) -> None:
        if self.episode.outcome is not None:  # a call that had timed out has returned after all
            return
        active = [self.seats[name] for name in self.ask(game_calls.active_seats)]
        if finished := [seat.name for seat in active if seat.episode.outcome is not None]:
            raise ValueError(f"active_seats() has {finished[0]}, whose episode step() had ended")
        most_turns = min(self.config.agent_proxy.max_turn, self.tag.max_actions_per_traj)
        if not active:
            self._finish()
        elif any(seat.actions_taken >= most_turns for seat in active):
            self.end("max_turn")
        else:
            for seat in active:
                seat.observe()
            self._answers = dict.fromkeys(seat.name for seat in active)

    def _finish(self) -> None:
        standings = self.ask(game_calls.standings)
        self.end("failure")  # ends the seats that `step` has not reported as done
        for name, seat in self.seats.items():
            seat.seating.standing = standings[name]
            result = result_of(name, standings)
            seat.episode.metrics |= {kind: float(kind == result) for kind in RESULTS}
            if result == "win" and not self._reports_success:
                seat.episode.outcome, seat.episode.metrics["success"] = "success", 1.0


@dataclass(kw_only=True)
class Seat(EnvState):
    """One agent in a game. Its views, its notes and its episode hold only what the game showed to this seat."""

    game: GameState = field(repr=False)
    name: str
    _before_first_answer: Turn = field(default_factory=lambda: Turn(Context.of([]), Reply()))
    """Collects the rewards that arrive before the seat has a turn to put them on."""

    @property
    def instance(self) -> EnvInstance:
        return self.game

    @property
    def seating(self) -> Seating:
        assert self.episode.seating is not None
        return self.episode.seating

    @property
    def player(self) -> str:
        return self.seating.player

    def bot_turn(self, name: str) -> Turn:
        """The answer of the bot `name`. Its seed depends only on the game, the seat and the turn."""
        seed = derive_seed("bot", self.game.chance_seed, self.name, self.actions_taken)
        action = self.ask(game_calls.bot_action, self.name, name, seed)
        return Turn(Context.of([]), Reply(finish_reason="stop"), text=action, actions=[action])

    def receive(self, result: ActionResult, answer: Turn | None) -> None:
        """Record a step of the game. If this seat did not move in it, the reward goes to its last answer."""
        if self.episode.outcome == "error":
            return
        turn = answer or self._last_answer() or self._before_first_answer
        if answer is None:
            turn.info = (
                result.info | turn.info | {"success": result.info.get("success", turn.info.get("success", False))}
            )
            turn.followed = result.followed or turn.followed
            result.assign_rewards(turn)
        else:
            if self.actions_taken == 0:
                turn.reward, turn.reward_parts = (
                    self._before_first_answer.reward,
                    self._before_first_answer.reward_parts,
                )
            self.actions_taken += 1
            self.record_result(turn, result)
        if result.done and self.episode.outcome is None:
            self.end("success" if turn.info.get("success") else "failure")

    def end(self, outcome: Outcome, error: str | None = None) -> None:
        if outcome != "error" and not self.player.startswith(BOT):
            self.episode.last_observation = self.render()
        super().end(outcome, error)

    def _answer(self, turn: Turn) -> None:
        self.game.answer(self.name, turn)

    def _try(self, turn: Turn, others: Sequence[tuple[EnvState, Turn]]) -> ActionResult:
        answers = {seat.name: answer for seat, answer in others if isinstance(seat, Seat)}
        return self.ask(game_calls.try_action, actions_of(answers | {self.name: turn}), self.name)

    def _look(self) -> Observation:
        return Observation("", "", ()) if self.player.startswith(BOT) else self.ask(game_calls.look, self.name)

    def render(self) -> str:
        return self.ask(env_calls.render, self.name)

    def _own_metrics(self) -> dict[str, float]:
        return self.ask(game_calls.episode_metrics, self.name)


def actions_of(answers: Mapping[str, Turn]) -> dict[str, str]:
    return {seat: turn.actions[0] if turn.actions else "" for seat, turn in answers.items()}
