"""Small games whose every number a test can work out, and a way to play them."""

from dataclasses import dataclass

from ragen.env.forms import Form, FreeText, OneOf
from ragen.env.multi_agent import BaseMultiAgentEnv, SeatStep
from tests.support import small_config


@dataclass
class BidsConfig:
    rounds: int = 2


class Bids(BaseMultiAgentEnv):
    """All seats bid at once, and each earns its bid less the mean of the others'. A bid of 0 leaves the game."""

    seats = ("a", "b", "c")
    bots = {"one": lambda game, seat, rng: "1"}  # noqa: RUF012
    config: BidsConfig

    def reset(self, seed=None):
        self.round, self.left, self.totals, self.seed = 0, list(self.seats), dict.fromkeys(self.seats, 0.0), seed

    def active_seats(self):
        return list(self.left) if self.round < self.config.rounds else []

    def render(self, seat):
        return f"secret of {seat} in round {self.round}"

    def legal_actions(self, seat):
        return ["1", "2", "3"]

    def step(self, actions):
        if "raise" in actions.values():
            raise OSError("the game broke")
        bids = {seat: int(bid) if bid.isdigit() else 1 for seat, bid in actions.items()}
        self.round, self.left = self.round + 1, [seat for seat in self.left if bids[seat]]
        steps = {}
        for seat, bid in bids.items():
            reward = bid - (sum(bids.values()) - bid) / max(1, len(bids) - 1)
            self.totals[seat] += reward
            info = {
                "success": self.totals[seat] > 0,
                "action_is_valid": actions[seat].isdigit(),
                "rewards": {"bid": bid},
            }
            steps[seat] = SeatStep(reward, bid == 0, info)
        return steps

    def standings(self):
        return self.totals

    def saved_game(self):
        return {"totals": self.totals}


class SealedBids(Bids):
    """A reply is a remark, then a bid."""

    def reply_form(self, seat):
        return Form(("<say>", FreeText("</say>", 4), "<bid>", OneOf(("1", "2", "3")), "</bid>"), "<bid>N</bid>")

    def step(self, actions):
        return super().step(
            {seat: text.rpartition("<bid>")[2].removesuffix("</bid>") for seat, text in actions.items()}
        )


def game_config(*overrides, env="Bids", groups=1, size=1):
    return small_config(*game_overrides(env, groups, size), "agent_proxy.constrain_actions=false", *overrides)


def game_overrides(env="Bids", groups=1, size=1):
    env_type = f"tests.llm_agent.games:{env}" if env.endswith("Bids") else env
    mix = f"env_groups: {groups}, group_size: {size}, env_configs: {{tags: [Game]}}"
    return [
        f"custom_envs.Game.env_type={env_type}",
        f"es_manager.train={{{mix}}}",
        f"es_manager.val={{{mix}}}",
        "agent_proxy.without_history=false",
        "agent_proxy.max_turn=5",
    ]


class QuietBids(Bids):
    """It never says what a success is."""

    def step(self, actions):
        return {seat: step._replace(info={}) for seat, step in super().step(actions).items()}


class TurnBids(Bids):
    """The seats bid one after another, and each is told the next one's bid."""

    def active_seats(self):
        return [self.seats[self.round]] if self.round < 3 else []

    def step(self, actions):
        [bid] = actions.values()
        told = {self.seats[self.round - 1]: SeatStep(0, False, {"followed": f"then {bid}"})} if self.round else {}
        self.round += 1
        return dict.fromkeys(actions, SeatStep(0, False, {})) | told


class KeyedBids(Bids):
    def task_key(self):
        return self.seed


class BadBotBids(Bids):
    bots = {"broken": lambda game, seat, rng: game.nothing}  # noqa: RUF012


class ListedBids(Bids):
    def standings(self):
        return list(self.totals.values())
