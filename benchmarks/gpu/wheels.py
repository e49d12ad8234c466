"""Supplies the packages that a machine lacks from a folder of wheels, without installing anything."""

import importlib.metadata
import tomllib
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.tags import sys_tags
from packaging.utils import canonicalize_name, parse_wheel_filename


def unpack_missing(project: Path, wheels: Path, target: Path) -> dict[str, str]:
    """Unpack into `target` each wheel that the `project` file needs and this Python lacks. Returns their versions.

    A package that the machine has in a suitable version stays in use, so its own builds are the ones that are tested.
    """
    usable, supported = {}, set(sys_tags())
    for file in wheels.glob("*.whl"):
        name, version, _, tags = parse_wheel_filename(file.name)
        if tags & supported:
            usable[name] = file, str(version)
    unpacked: dict[str, str] = {}
    wanted = list(tomllib.loads(project.read_text())["project"]["dependencies"])
    while wanted:
        requirement = Requirement(wanted.pop())
        name = canonicalize_name(requirement.name)
        if name in usable and name not in unpacked and _is_lacking(requirement):
            file, unpacked[name] = usable[name]
            with zipfile.ZipFile(file) as archive:
                archive.extractall(target)
            [found] = importlib.metadata.distributions(name=name, path=[str(target)])
            wanted += found.requires or []
    return dict(sorted(unpacked.items()))


def installed_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _is_lacking(requirement: Requirement) -> bool:
    if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
        return False
    version = installed_version(requirement.name)
    return version is None or not requirement.specifier.contains(version, prereleases=True)
