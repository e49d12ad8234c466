"""The keys of models behind an HTTP API."""

from ragen.settings.schema.kinds import Section


class ApiConfig(Section):
    pass
