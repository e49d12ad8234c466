"""The keys of `ragen process` and `ragen serve`."""

from ragen.settings.schema.kinds import Section


class ProcessConfig(Section):
    pass


class ServeConfig(Section):
    pass
