"""Looks into each of the installed reasoning-gym's tasks. It runs in a helper process."""

import contextlib
import inspect
import re
import sys

import reasoning_gym

from ragen.env.reasoning_gym.library import Generator

PROBES = ["zqmark", "[zqmark]", "1 + zqmark", "{'a': zqmark}", "x = zqmark", "zqmark, zqmark\nzqmark"]
JUNK = ["x", "[]", "{}", "nan", "inf", "null", "\0\ud800", "9" * 5000, "True or False", " ".join(map(str, range(99)))]
RUNS_CODE = re.compile(r"(?<![\w.])(?:eval|exec)\(|\b(?:sympify|parse_expr|lambdify)\(")


class Survey:
    def names(self):
        return sorted(reasoning_gym.factory.DATASETS.keys() - {"composite"})

    def examine(self, name):
        generator = Generator(name, {})
        _, reference, packed = generator.generate(seed=0)
        dataset = reasoning_gym.create_dataset(name, seed=0, size=1)
        entry, compiled = dataset[0], []
        sys.addaudithook(lambda event, details: event == "compile" and compiled.append(repr(details[0])))
        for probe in PROBES:
            with contextlib.suppress(Exception):
                dataset.score_answer(probe, entry)
        return {
            "runs_the_answer": any("zqmark" in source for source in compiled),
            "could_run_code": bool(RUNS_CODE.search(_source(dataset.score_answer, dataset, set()))),
            "reference_score": reference and generator.score(reference, packed),
            "best_junk_score": max(generator.score(junk, packed) or 0 for junk in JUNK),
        }


def _source(function, dataset, seen):
    """The source of a function and of all of the library's that it names, for branches that no probe reaches."""
    seen.add(function)
    source = inspect.getsource(function)
    for name in re.findall(r"(\w+)\(", source):
        called = getattr(dataset, name, None) or function.__globals__.get(name)
        is_theirs = inspect.isroutine(called) and (called.__module__ or "").startswith("reasoning_gym")
        if is_theirs and called not in seen and name != "__init__":
            source += _source(called, dataset, seen)
    return source
