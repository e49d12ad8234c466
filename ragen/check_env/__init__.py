"""`ragen check-env`: tries an environment in the ways that training will, and says what would go wrong."""

from collections.abc import Iterator

from ragen.check_env import behaviour, budget
from ragen.check_env.subject import EnvUnderTest, Finding
from ragen.errors import RagenError, describe_fault
from ragen.llm_agent.time_limit import TimedOut
from ragen.settings.schema import Config

__all__ = ["Finding", "check_env"]

CHECKS = {
    "interface": behaviour.check_interface,
    "seeds": behaviour.check_seeds,
    "rendering": behaviour.check_rendering,
    "junk": behaviour.check_junk,
    "threads": behaviour.check_threads,
    "forks": behaviour.check_forks,
    "held out": behaviour.check_holdout,
    "solver": budget.check_solver,
    "context": budget.check_context,
    "config": budget.check_config,
    "random": budget.check_random_policy,
}


def check_env(config: Config, tag: str, tasks: int = 8) -> Iterator[tuple[str, Finding]]:
    """The name and the finding of each check, on `tasks` tasks. If the first fails, the others cannot run."""
    subject = EnvUnderTest(config, tag, tasks)
    for name, check in CHECKS.items():
        try:
            finding = check(subject)
        except RagenError:
            raise
        except TimedOut as place:
            finding = Finding("FAIL", f"it was still running after {subject.timeout:g} s ({place})")
        except (Exception, SystemExit) as error:
            finding = Finding("FAIL", describe_fault(error))
        yield name, finding
        if finding.status == "FAIL" and name == "interface":
            return
