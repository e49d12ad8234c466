"""Ships the top-level `config/` folder as `ragen/config`; pyproject.toml cannot both find packages and add one."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["ragen", "ragen.*"]), "ragen.config"],
    package_dir={"ragen.config": "config"},
    package_data={
        "ragen": ["py.typed"],
        "ragen.config": ["*.yaml", "algorithm/*.yaml"],
        "ragen.env.lean": ["*.lean"],
        "ragen.web": ["static/*"],
    },
)
