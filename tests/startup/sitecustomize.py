"""Every Python process that a test starts runs this first, because `tests/shortcuts.py` puts it on their path.

The tests start about 200 processes that load PyTorch and Transformers. This spares each the work that always has the
same result. It imports little itself, because the many small processes run it too.
"""

import atexit
import contextlib
import functools
import gc
import marshal
import os
import sys
from importlib.machinery import PathFinder

# The libraries make millions of objects as they load, and collecting among them, then and at exit, frees nothing.
gc.set_threshold(50_000, 20, 20)
atexit.register(gc.freeze)

MEMO = f"{os.path.dirname(os.path.realpath(__file__))}/__pycache__/memo.{sys.implementation.cache_tag}"


@functools.cache
def memo():
    """Results by their inputs, as earlier processes left them. What this one adds is stored when it exits."""
    results = {}
    with contextlib.suppress(OSError), open(MEMO, "rb") as file:
        results = marshal.loads(file.read())
    atexit.register(store, results, len(results))
    return results


def store(results, known):
    if len(results) > known:
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(MEMO), exist_ok=True)
            with open(partial := f"{MEMO}.{os.urandom(4).hex()}", "wb") as file:
                marshal.dump(results, file)
            os.replace(partial, MEMO)


def recalled(key, compute):
    if key not in memo():
        memo()[key] = marshal.dumps(compute())
    return marshal.loads(memo()[key])


def compile_methods_once(dataclasses):
    """The libraries define a thousand dataclasses, whose methods are compiled from text in every process."""

    def run(text, *namespaces):
        exec(recalled(text, lambda: compile(text, "<string>", "exec")), *namespaces)  # noqa: S102

    dataclasses.exec = run


def list_models_once(import_utils):
    """Transformers reads the source of all its models, twice, to list their names."""
    scan = import_utils.create_import_structure_from_path

    def scan_or_recall(path):
        folder = str(path).removesuffix("/__init__.py")
        if not folder.endswith("/transformers/models"):
            return scan(path)
        return recalled((folder, os.stat(f"{folder}/__init__.py").st_mtime_ns), lambda: scan(path))

    import_utils.create_import_structure_from_path = scan_or_recall
    import_utils.is_scipy_available = lambda: False  # or it loads scipy.optimize, for the losses of object detection


def ask_frames_for_their_module(inspect):
    """PyTorch notes where each operator is defined, and `inspect` would resolve the path of every module to find it."""

    def getmodule(subject, file=None, search=inspect.getmodule):
        name = subject.f_globals.get("__name__") if inspect.isframe(subject) else None
        return sys.modules.get(name) or search(subject, file)

    inspect.getmodule = getmodule


CHANGES = {
    "dataclasses": compile_methods_once,
    "inspect": ask_frames_for_their_module,
    "transformers.utils.import_utils": list_models_once,
}


class ChangeOnImport:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in CHANGES:
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), CHANGES[name](module))
        return spec


sys.meta_path.insert(0, ChangeOnImport)
