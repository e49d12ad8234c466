from ragen.env.grid import coordinate_hint, render_board

ROWS = ["P_O", "O_G"]
PLACES = {"Player": [(0, 0)], "Boxes": [], "Holes": [(0, 2), (1, 0)]}
COORDINATES = "Board: 2 rows, 3 columns, zero-indexed\nPlayer: (0, 0)\nHoles: (0, 2), (1, 0)"


def test_grid_is_the_rows_alone():
    assert render_board(ROWS, PLACES, "grid") == "P_O\nO_G"


def test_coord_gives_the_size_and_each_class_that_has_cells():
    assert render_board(ROWS, PLACES, "coord") == COORDINATES


def test_grid_coord_gives_both_under_headings():
    assert render_board(ROWS, PLACES, "grid_coord") == f"Coordinates:\n{COORDINATES}\nGrid:\nP_O\nO_G"


def test_only_formats_with_coordinates_explain_them():
    assert coordinate_hint("grid") == ""
    assert "(row, column)" in coordinate_hint("coord")
    assert "(row, column)" in coordinate_hint("grid_coord")
