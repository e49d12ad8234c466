"""Shows a board as a grid of symbols, as lists of coordinates, or as both."""

from typing import Literal

ObservationFormat = Literal["grid", "coord", "grid_coord"]


def render_board(
    rows: list[str], places: dict[str, list[tuple[int, int]]], observation_format: ObservationFormat
) -> str:
    """The board as text. `places` maps a label to its (row, column) cells, and labels with no cell are left out.

    >>> print(render_board(["P_", "_G"], {"Goal": [(1, 1)], "Player": [(0, 0)], "Holes": []}, "coord"))
    Board: 2 rows, 2 columns, zero-indexed
    Goal: (1, 1)
    Player: (0, 0)
    """
    grid = "\n".join(rows)
    if observation_format == "grid":
        return grid
    lines = [f"Board: {len(rows)} rows, {len(rows[0])} columns, zero-indexed"]
    for label, cells in places.items():
        if cells:
            lines.append(f"{label}: " + ", ".join(f"({row}, {column})" for row, column in cells))
    coordinates = "\n".join(lines)
    return coordinates if observation_format == "coord" else f"Coordinates:\n{coordinates}\nGrid:\n{grid}"


def coordinate_hint(observation_format: ObservationFormat) -> str:
    """The sentence of a legend that explains coordinates, where the format has any."""
    return "" if observation_format == "grid" else "Positions are (row, column), with (0, 0) at the top left."
