import contextlib
import os

import pytest

from tests.tracking.services import KEYS, Axiom, Swanlab, Wandb


@contextlib.contextmanager
def _services(home):
    with Axiom() as axiom, Wandb() as wandb, Swanlab() as swanlab, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AXIOM_", "WANDB_", "SWANLAB_"))]:
            patch.delenv(name)
        hosts = {"AXIOM_URL": axiom.url, "WANDB_BASE_URL": wandb.url, "SWANLAB_API_HOST": swanlab.url}
        for name, value in (KEYS | hosts | {"HOME": str(home), "NETRC": str(home / ".netrc")}).items():
            patch.setenv(name, value)
        yield {"axiom": axiom, "wandb": wandb, "swanlab": swanlab}


@pytest.fixture(scope="session")
def hosted():
    """`with hosted(home) as services` points every client at a stand-in, and away from the user's own logins."""
    return _services


@pytest.fixture
def services(tmp_path):
    with _services(tmp_path) as running:
        yield running
