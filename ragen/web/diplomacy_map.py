"""The Diplomacy map as plain geometry. It is the `diplomacy` package's, and is read from there at run time."""

import functools
import re
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_GROUNDS = {"nopower": "land", "water": "sea"}


@functools.cache
def geometry() -> dict[str, Any]:
    """`areas` are outlines, to be moved by `offset`. `places` has the points of each province and coast."""
    from ragen.env.diplomacy import board  # it needs the extra

    drawing = ElementTree.parse(board.MAP_FILE).getroot()
    layers = {layer.get("id"): layer for layer in drawing}
    places: dict[str, dict[str, Any]] = {}
    for province in drawing.iterfind(".//{*}PROVINCE"):
        name = province.attrib["name"].upper().replace("-", "/")
        if place := board.PLACE_ALIASES.get(name):
            places[place] = {"name": _in_words(board.PLACE_NAMES[place]), "unit": _middle(province[0], size=40)}
    for centre in layers["SupplyCenterLayer"]:
        places[centre.attrib["id"].removeprefix("sc_")]["centre"] = _middle(centre, size=20)
    for label in layers["BriefLabelLayer"]:
        places.get(board.PLACE_ALIASES.get(label.text or "", ""), {})["label"] = _label_at(label)
    areas = [
        {
            "province": board.PLACE_ALIASES.get(path.attrib["id"].removeprefix("_").upper()),
            "ground": _GROUNDS.get(path.attrib["class"], "closed"),
            "outline": path.attrib["d"],
        }
        for path in layers["MapLayer"].iterfind("{*}path")
    ]
    offset = _numbers(layers["MapLayer"].attrib["transform"])
    return {"size": _numbers(drawing.attrib["viewBox"])[2:], "offset": offset, "areas": areas, "places": places}


def _middle(corner: Element, size: int) -> list[float]:
    return [float(corner.attrib[axis]) + size / 2 for axis in "xy"]


def _label_at(label: Element) -> list[float]:
    """Where its text starts, and the angle that it runs at."""
    return _numbers(label.get("transform") or f"{label.attrib['x']} {label.attrib['y']} 0")


def _numbers(text: str) -> list[float]:
    return [float(number) for number in _NUMBER.findall(text)]


def _in_words(name: str) -> str:
    """
    >>> _in_words("GULF OF LYON"), _in_words("SPAIN (NORTH COAST)")
    ('Gulf of Lyon', 'Spain (north coast)')
    """
    province, bracket, coast = name.partition(" (")
    return province.title().replace(" Of ", " of ") + bracket + coast.lower()
