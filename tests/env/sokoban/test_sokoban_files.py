import pytest

from ragen.env import make
from ragen.env.sokoban.boxoban import load_levels
from ragen.errors import DataError
from tests.shared_data import shared_data

FIRST = "#####\n#@$.#\n#####"
SECOND = "######\n#+$ *#\n#    #\n######\n######"
TWO_LEVELS = f"; 0\n{FIRST}\n\n; 1\n{SECOND}\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "levels.txt"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\n\n", "  \n", "\n  "])
def test_encodings_line_ends_and_spacing_change_nothing(file, encoding, newline):
    file.write_bytes(TWO_LEVELS.replace("\n", newline).encode(encoding))
    assert load_levels(file) == (FIRST, SECOND)


@pytest.mark.parametrize("between", ["\n\n", "\n; next\n", "\n \n\n; a\n; b\n\n", "\nTitle: Hall #1\n2\n"])
def test_a_blank_line_or_a_comment_parts_levels(file, between):
    file.write_text(FIRST + between + SECOND)
    assert load_levels(file) == (FIRST, SECOND)


@pytest.mark.parametrize("floor", ["-", "_", "\N{NO-BREAK SPACE}"])
def test_floor_has_other_spellings(file, floor):
    file.write_text(SECOND.replace(" ", floor), encoding="utf-8")
    assert load_levels(file) == (SECOND,)


def test_what_lies_outside_ragged_walls_is_wall(start):
    assert start("  ###", "###.#", "#@ $#", "### ##", "  ###").render() == "######\n###O##\n#P_X##\n###_##\n######"


def test_a_folder_gives_its_txt_files_by_name_and_seeds_cycle_through_them(tmp_path):
    for name, text in {"b.TXT": SECOND, "a.txt": FIRST, "LICENSE": "words", "._a.txt": "\0"}.items():
        (tmp_path / name).write_text(text)
    env = make("SimpleSokoban", data_path=str(tmp_path))
    assert [env.reset(seed) and env.task_key() for seed in range(3)] == [FIRST, SECOND, FIRST]


def test_a_file_is_read_once(file):
    file.write_text(TWO_LEVELS)
    levels = load_levels(file)
    file.unlink()
    assert load_levels(str(file)) is levels


def test_levels_from_a_file_are_split_between_training_and_validation(file):
    file.write_text("\n\n".join(f"{'#' * (n + 5)}\n#@${' ' * n}.#\n{'#' * (n + 5)}" for n in range(30)))
    env = make("SimpleSokoban", data_path=str(file))
    train, val = ({env.reset(seed, mode) for seed in range(30)} for mode in ("train", "val"))
    assert len(train) + len(val) == len(train | val) == 30


@pytest.mark.parametrize(
    ("level", "message"),
    [
        ("#####\n#@X.#\n#####", "line 6: 'X' is not a Sokoban symbol"),
        ("#####\n# $.#\n#####", "line 5: .* 0 players"),
        ("######\n#@@$.#\n######", "line 5: .* 2 players"),
        ("######\n#@$$.#\n######", "line 5: .* 2 boxes and 1 targets"),
        ("####\n#@*#\n####", "line 5: .* no box to move"),
        ("#####\n#@$.#\n## ##", "line 6: the '@' in column 2 is not enclosed"),
        ("#####\n#@$.#", "line 6: the '@' in column 2 is not enclosed"),
    ],
)
def test_a_broken_level_is_reported_with_file_line_and_cause(file, level, message):
    file.write_text(f"{FIRST}\n\n{level}\n")
    with pytest.raises(DataError, match=rf"levels\.txt, {message}"):
        load_levels(file)


def test_a_path_with_no_levels_fails_when_the_environment_is_built(file):
    with pytest.raises(DataError, match="no file"):
        make("SimpleSokoban", data_path=str(file))
    with pytest.raises(DataError, match="no levels"):
        make("SimpleSokoban", data_path=str(file.parent))
    file.write_text("; 0\n")
    with pytest.raises(DataError, match="no levels"):
        make("SimpleSokoban", data_path=str(file))


def test_published_boxoban_levels_load_unchanged_and_are_solved():
    folder = shared_data("boxoban")
    published = (folder / "unfiltered_test_000.txt").read_text().strip().split("\n\n")
    assert load_levels(folder) == tuple(level.split("\n", 1)[1] for level in published)
    env = make("SimpleSokoban", data_path=str(folder))
    for seed in range(3):
        env.reset(seed)
        solution = env.solve()
        assert sum(env.step(action)[1] for action in solution) == pytest.approx(14 - 0.1 * len(solution))
