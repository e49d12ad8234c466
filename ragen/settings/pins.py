"""What a run found outside its config when it began: the date, and the commits of its models on the hub.

They are kept in `run.json` and not in `config.yaml`, so that the run's command and its other seeds still match it.
"""

import json
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from ragen.errors import DataError
from ragen.settings.schema.models import at_revision


class Pins(NamedTuple):
    template_date: str | None
    revisions: dict[str, str]

    def as_settings(self, encoder: str | None) -> dict[str, Any]:
        """The keys that hold a config to these. `encoder` is its `agent_proxy.memory.encoder`."""
        memory = {"encoder": at_revision(encoder, self.revisions)} if encoder else {}
        return {
            "actor_rollout_ref": {"model": self._asdict()},
            "critic": {"model": {"revisions": self.revisions}},
            "agent_proxy": {"memory": memory},
        }


def pins_of(run: Path) -> Pins:
    """A run that recorded none has the local date of its first start."""
    try:
        manifest = json.loads((run / "run.json").read_bytes())
        day, created = manifest.get("template_date"), manifest.get("created")
        if day is None and created is not None:
            day = datetime.fromisoformat(created).astimezone().date().isoformat()
        return Pins(day, dict(manifest.get("revisions", {})))
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise DataError(f"{run / 'run.json'} is missing or damaged ({error}). Restore it.") from None
