"""Proves by its behaviour that vLLM applies an adapter, which works on a server that we cannot look into."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from ragen.engine.vllm.adapters import kinds_in, write_probe
from ragen.engine.vllm.arrival import Checked, distance, fingerprint
from ragen.engine.vllm.spans import Adapter
from ragen.errors import RagenError

STRENGTHS = (1.0, 16.0)
"""A probe that shows nothing is repeated with a larger change, before vLLM is blamed."""


class AdapterCheck:
    """A trained adapter may change too little to see, so probes in its shape are loaded, whose changes are large."""

    def __init__(
        self,
        members: Sequence[Checked],
        on_all: Callable[..., list],
        load: Callable[[Callable[[Path], object]], Adapter],
        unload: Callable[[Adapter], None],
    ) -> None:
        """`load` gives a new folder to a function that writes an adapter, and loads that."""
        self._members = members
        self._on_all = on_all
        self._load = load
        self._unload = unload
        self._proven: set[str] = set()
        self._first: list[list[float]] = []
        self._last: list[list[float]] = []

    def check_kinds(self, adapter: Adapter) -> None:
        """Probe each kind of module that no earlier adapter had, alone, so that an ignored part shows too."""
        if kinds := sorted(kinds_in(Path(adapter.path)) - self._proven):
            self._probe(adapter, [[kind] for kind in kinds])
            self._proven.update(kinds)

    def check_version(self, adapter: Adapter) -> None:
        """A version that behaves exactly as the first or the last did is tiny or ignored. A probe tells which."""
        prints = self._fingerprints(adapter)
        if any(own == old for earlier in (self._first, self._last) for own, old in zip(prints, earlier, strict=False)):
            self._probe(adapter, [sorted(kinds_in(Path(adapter.path)))])
        self._first, self._last = self._first or prints, prints

    def _probe(self, adapter: Adapter, groups: list[list[str]]) -> None:
        with self._loaded_probe(adapter, (), 0) as blank:
            base, again = self._fingerprints(blank), self._fingerprints(blank)
        noise = list(map(distance, base, again))  # none, unless other requests share the batch
        ignored: dict[str, list[str]] = {}
        for kinds in groups:
            unmoved = set(range(len(self._members)))
            for strength in STRENGTHS:
                if unmoved:
                    with self._loaded_probe(adapter, kinds, strength) as probe:
                        moves = list(map(distance, base, self._fingerprints(probe)))
                    unmoved = {number for number in unmoved if moves[number] <= 2 * noise[number]}
            for number in sorted(unmoved):
                ignored.setdefault(self._members[number].name, []).extend(kinds)
        for name, kinds in ignored.items():
            raise ignored_adapter(name, kinds)

    @contextlib.contextmanager
    def _loaded_probe(self, like: Adapter, kinds: Collection[str], strength: float) -> Iterator[Adapter]:
        probe = self._load(lambda folder: write_probe(Path(like.path), folder, kinds, strength))
        try:
            yield probe
        finally:
            self._unload(probe)

    def _fingerprints(self, adapter: Adapter) -> list[list[float]]:
        return self._on_all(lambda member: fingerprint(member, adapter))


def ignored_adapter(member: str, kinds: Collection[str]) -> RagenError:
    return RagenError(
        f"{member} did not take the adapter: it ignores {', '.join(kinds)}. Its replies would not come from the policy "
        "that is trained, so the run stops. Check that vLLM serves the model of model_path, without "
        "--lora-target-modules. Or leave those modules out of lora.target_modules, or set "
        "actor_rollout_ref.rollout.name=torch."
    )
