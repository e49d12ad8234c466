"""A second reading of Spatial, from its text alone. It uses trigonometry, and none of the environment's code."""

import functools
import itertools
import math
import re

DEGREES = {"north": 0, "east": 90, "south": 180, "west": 270}
TURNED = {"forward": 0, "right": 90, "backward": 180, "left": 270}
COMPASS = ["north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"]
ROUTES = ("fwd_fov", "bwd_nav")
TARGET, BIN = r"see the (\w+)", r"((slightly )?(left|right)|ahead), distance (over 32|\d+-\d+)"


def azimuth(source, cell):
    return round(math.degrees(math.atan2(cell[0] - source[0], cell[1] - source[1])), 6) % 360


def distance(source, cell):
    length = round(math.dist(source, cell), 6)
    bins = [f"{low}-{high}" for low, high in itertools.pairwise([0, 2, 4, 8, 16, 32]) if low < length <= high]
    return f"distance {bins[0] if bins else 'over 32'}"


@functools.cache
def appears(source, degrees, cell):
    angle = (azimuth(source, cell) - degrees + 180) % 360 - 180
    if source == cell or abs(angle) > 45:
        return None
    side = "left" if angle < 0 else "right"
    return f"{'ahead' if angle == 0 else f'slightly {side}' if abs(angle) < 22.5 else side}, {distance(source, cell)}"


def choices(observation):
    return dict(re.findall(r"^([A-D])\. (.*)$", observation, re.MULTILINE))


def question_in(observation):
    """Its last sentence: the one before only sets the scene."""
    return re.search(r"Question: (.*)", observation)[1].split(". ")[-1]


def names_in(observation, text):
    names = re.search(r"Objects: (.*)", observation)[1].split(", ")
    return [word for word in re.findall(r"\w+", text) if word in names]


def claim(kind, observation, choice):
    """The objects that a choice is about, and a test of it: `holds(cells, degrees each may face)`."""
    question = question_in(observation)
    both = f"{question} {choice}"
    if kind == "dir":
        target, anchor = names_in(observation, question)

        def lies(at, _):
            point = COMPASS[round(azimuth(at[anchor], at[target]) / 45) % 8]
            return choice == f"{point}, {distance(at[anchor], at[target])}"

        return [target, anchor], lies
    if kind in ("rot", "rot_dual"):
        order = names_in(observation, choice if kind == "rot" else question)
        counter, first = re.search(r"(counter)?clockwise from (\w+)", both).groups()

        def comes_in_order(at, _):
            a, b, c = ((azimuth((0, 0), at[name]) - DEGREES[first]) * (-1 if counter else 1) % 360 for name in order)
            return a < b < c

        return order, comes_in_order
    if kind == "e2a":
        [target] = names_in(observation, question)
        return [target], lambda at, _: choice == str(at[target])
    return _claim_about_a_view(kind, observation, both)


def _claim_about_a_view(kind, observation, text):
    target, seen = re.search(TARGET, text)[1], re.search(BIN, text)[0]
    if kind in ("fwd_loc", "bwd_loc"):
        x, y, heading = re.search(r"\((-?\d+), (-?\d+)\), facing (\w+)", text).groups()
        return [target], lambda at, _: appears((int(x), int(y)), DEGREES[heading], at[target]) == seen
    if kind in ROUTES:
        anchor, degrees = _end_of_route(text)
        return [target, anchor], lambda at, _: appears(at[anchor], degrees, at[target]) == seen
    [anchor] = [name for name in names_in(observation, text) if name != target]
    return [target, anchor], lambda at, faces: any(appears(at[anchor], d, at[target]) == seen for d in faces[anchor])


def _end_of_route(text):
    return re.findall(r"JumpTo\((\w+)\)", text)[-1], sum(map(int, re.findall(r"Rotate\((-?\d+)\)", text))) % 360


def true_letters(kind, observation, objects):
    """The choices that hold in a room whose `objects` are (cell, quarter turns) by name."""
    at = {name: cell for name, (cell, _) in objects.items()}
    faces = {name: [90 * heading] for name, (_, heading) in objects.items()}
    return [letter for letter, text in choices(observation).items() if claim(kind, observation, text)[1](at, faces)]


def views(observation):
    """Each view as (place, degrees, {name: (where it appears, degrees that it faces)})."""
    found = []
    for place, heading, text in re.findall(r"Seen from the (\w+), facing (\w+): (.*)", observation):
        sightings = re.findall(r"(\w+) \((.*?), facing (\w+)\)", text)
        seen = {name: (where, (DEGREES[heading] + TURNED[turned]) % 360) for name, where, turned in sightings}
        found.append((place, DEGREES[heading], seen))
    return found


def open_letters(kind, observation, legend):
    """The choices that hold for some placing of their objects that fits all that has been seen. By brute force."""
    west, east, south, north = map(int, re.search(r"from (\S+) to (\S+), .* from (\S+) to (\S+)\.", legend).groups())
    cells = [cell for cell in itertools.product(range(west, east + 1), range(south, north + 1)) if cell != (0, 0)]
    seen_so_far = views(observation)
    faces = {name: list(DEGREES.values()) for name in names_in(observation, observation)}
    faces |= {name: [degrees] for _, _, seen in seen_so_far for name, (_, degrees) in seen.items()}

    def fits(at):
        at = at | {"start": (0, 0)}
        return all(
            appears(at[place], degrees, at[name]) == (seen[name][0] if name in seen else None)
            for place, degrees, seen in seen_so_far
            for name in at
            if place in at and name != "start"
        )

    @functools.cache
    def cells_of(name):
        return [cell for cell in cells if fits({name: cell})]

    def is_open(choice):
        text = f"{question_in(observation)} {choice}"
        for place, degrees, seen in seen_so_far:
            if kind in ROUTES and (place, degrees) == _end_of_route(text):  # the very view asked about needs no search
                return seen.get(re.search(TARGET, text)[1], [None])[0] == re.search(BIN, text)[0]
        names, holds = claim(kind, observation, choice)
        placings = (dict(zip(names, row, strict=True)) for row in itertools.product(*map(cells_of, names)))
        return any(len(set(at.values())) == len(at) and holds(at, faces) and fits(at) for at in placings)

    return [letter for letter, text in choices(observation).items() if is_open(text)]
