"""The keys of `ragen process` and `ragen serve`."""

from typing import Annotated

from pydantic import AfterValidator

from ragen.settings.schema.kinds import Count, Positive, Section, Share, Text


def _is_jsonl(name: str) -> str:
    if not name.endswith(".jsonl"):
        raise ValueError("Groups are saved as JSON lines. Give a name that ends in .jsonl.")
    return name


def _is_http(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("Write it as http://HOST:PORT.")
    return url


class ProcessConfig(Section):
    file: Annotated[Text, AfterValidator(_is_jsonl)] | None
    """The file that `ragen process` writes or continues. Null is `<local_log_dir>/<experiment_name>.jsonl`."""
    total_groups: Count
    """`ragen process` stops once the file has this many groups, one for each task."""
    include_tokens: bool
    """Write tokens, masks and log-probs beside the messages and scores."""


class ServeConfig(Section):
    hub_url: Annotated[Text, AfterValidator(_is_http)]
    """The Atropos hub that `ragen serve` sends to."""
    name: Text | None
    """The name to register under. Null takes the training tags."""
    weight: Positive
    """This environment's weight among the hub's."""
    min_batch_allocation: Share | None
    """The least share of each batch that the hub should fill from this environment."""
    total_groups: Count | None
    """Stop after sending the groups of this many tasks. Null goes on until the trainer's last step."""
    max_queued_batches: Count
    """Pause while the groups that the hub holds from this command would fill this many of the trainer's batches."""
    keep_equal_scores: bool
    """Also send a group whose episodes all scored the same."""
    max_idle_batches: Count
    """Stop with an error after this many batches of rollouts in a row whose groups were all dropped."""
    hub_timeout_s: Positive
    """How long to keep trying a hub that does not answer."""
