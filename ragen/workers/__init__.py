"""The processes that hold the models, one for each GPU. Read `group.py`, then `fsdp_workers.py`."""

from typing import Literal

Role = Literal["actor", "critic", "ref"]
"""A model's job: the policy that is trained, the value function, or the frozen reference for the KL term."""
