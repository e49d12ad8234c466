"""The settings of Sokoban."""

from dataclasses import dataclass, field

from ragen.env.checks import require
from ragen.env.grid import ObservationFormat, check_observation_format
from ragen.env.sokoban.board import Tile

DEFAULT_ROOM = (6, 6)
DEFAULT_SYMBOLS = {0: "#", 1: "_", 2: "O", 3: "√", 4: "X", 5: "P", 6: "S"}
DEFAULT_ACTIONS = {1: "Up", 2: "Down", 3: "Left", 4: "Right"}
MEANINGS = {
    Tile.WALL: "wall",
    Tile.FLOOR: "floor",
    Tile.TARGET: "target",
    Tile.BOX_ON_TARGET: "box on target",
    Tile.BOX: "box",
    Tile.PLAYER: "player",
    Tile.PLAYER_ON_TARGET: "player on target",
}


@dataclass
class SokobanEnvConfig:
    """With `data_path`, levels come from files, and the size, `num_boxes` and `search_depth` play no part."""

    dim_room: tuple[int, int] = DEFAULT_ROOM
    """Rows and columns, with the outer wall. `dim_x` sets the rows alone, and `dim_y` the columns."""
    dim_x: int | None = None
    dim_y: int | None = None
    num_boxes: int = 3
    max_steps: int = 100
    search_depth: int = 300
    """Bounds the backward play that moves the boxes off their targets, and so the length of a solution."""
    grid_lookup: dict[int, str] = field(default_factory=DEFAULT_SYMBOLS.copy)
    """The symbol of each `Tile`. Those left out keep their default."""
    grid_vocab: dict[str, str] | None = None
    """What the legend calls each symbol. By default it follows `grid_lookup`."""
    action_lookup: dict[int, str] = field(default_factory=DEFAULT_ACTIONS.copy)
    """The names of up, down, left and right. Those left out keep their default."""
    observation_format: ObservationFormat = "grid"
    render_mode: str = "text"
    data_path: str | None = None
    """A file of levels, or a folder of .txt files."""
    val_data_path: str | None = None
    """Validate on all of these levels, and train on all those of `data_path` that are not among them."""

    def __post_init__(self) -> None:
        self.dim_room = self._room()
        self.grid_lookup = _laid_over(DEFAULT_SYMBOLS, self.grid_lookup, "grid_lookup")
        self.action_lookup = _laid_over(DEFAULT_ACTIONS, self.action_lookup, "action_lookup")
        self.grid_vocab = self._vocab()
        self._check_actions()
        check_observation_format(self.observation_format)
        require(self.render_mode == "text", "render_mode", self.render_mode, "'text', as observations are never images")
        require(self.max_steps >= 1, "max_steps", self.max_steps, "1 or more")
        for key in ("data_path", "val_data_path"):
            require(bool(str(getattr(self, key)).strip()), key, getattr(self, key), "a file, a folder or null")
        if self.data_path is None:
            self._check_generator()

    def _room(self) -> tuple[int, int]:
        require(len(self.dim_room) == 2, "dim_room", self.dim_room, "a pair, [rows, columns]")
        rows = self.dim_room[0] if self.dim_x is None else self.dim_x
        columns = self.dim_room[1] if self.dim_y is None else self.dim_y
        rule = f"{(rows, columns)} to agree with dim_x and dim_y. Set those instead"
        require(tuple(self.dim_room) in (DEFAULT_ROOM, (rows, columns)), "dim_room", self.dim_room, rule)
        return rows, columns

    def _vocab(self) -> dict[str, str]:
        if self.grid_vocab is None:
            return {self.grid_lookup[tile]: meaning for tile, meaning in MEANINGS.items()}
        symbols = list(self.grid_lookup.values())
        rule = f"left out, or keyed by the symbols of grid_lookup, {symbols}"
        require(set(self.grid_vocab) <= set(symbols), "grid_vocab", self.grid_vocab, rule)
        return self.grid_vocab

    def _check_actions(self) -> None:
        names = {name.casefold() for name in self.action_lookup.values() if name == name.strip()}
        rule = "four names that differ in more than letter case, with no space around them"
        require(len(names) == len(self.action_lookup), "action_lookup", self.action_lookup, rule)

    def _check_generator(self) -> None:
        rows, columns = self.dim_room
        rule = "3 x 5 or larger, to leave room for a push inside the outer wall"
        require(min(rows, columns) >= 3 and max(rows, columns) >= 5, "dim_room (dim_x, dim_y)", self.dim_room, rule)
        # Each box and each target starts on a cell of its own, and so does the player.
        most = ((rows - 2) * (columns - 2) - 1) // 2
        rule = f"from 1 to {most} in a {rows} x {columns} room. For more, raise dim_x and dim_y"
        require(1 <= self.num_boxes <= most, "num_boxes", self.num_boxes, rule)
        least = self.num_boxes + 2
        require(self.search_depth >= least, "search_depth", self.search_depth, f"{least} or more, to move every box")


def _laid_over(defaults: dict[int, str], given: dict[int, str], key: str) -> dict[int, str]:
    """`defaults` with the entries of `given`, provided that the texts stay distinct."""
    require(set(given) <= set(defaults), key, given, f"keyed by the numbers {min(defaults)} to {max(defaults)}")
    for number, text in given.items():
        visible = isinstance(text, str) and text != "" and text.isprintable()
        require(visible, f"{key}.{number}", text, "some text, on one line")
    merged = {**defaults, **given}
    require(len(set(merged.values())) == len(merged), key, merged, "free of repeats: give each entry its own text")
    return merged
