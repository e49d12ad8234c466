"""Checks of what the config does with a tag of the user's own."""

from ragen.check_env.subject import Finding, Subject
from ragen.env.registry import shipped_tags


def check_config(subject: Subject) -> Finding:
    config, tag, notes = subject.config, subject.tag, []
    if tag in shipped_tags():
        return Finding("ok", "the tag is a shipped one")
    if tag not in config.es_manager.played_tags():
        notes.append("no run would play this tag. List it under es_manager.train.env_configs.tags, and under val's")
    templates = "".join(config.ctx_manager.prompts.model_dump().values())
    if config.custom_envs[tag].env_instruction and "{instruction}" not in templates:
        notes.append("the model never sees env_instruction, as ctx_manager.prompts has no {instruction}")
    return Finding("note", ". Also, ".join(notes)) if notes else Finding("ok", "a run plays this tag")
