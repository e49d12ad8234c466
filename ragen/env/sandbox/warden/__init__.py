"""The small process that starts one program, watches what it uses, and ends it.

It is a process, not a thread of the trainer, so that it keeps watch while the trainer is busy, and cleans up when the
trainer is killed. It runs as the top-level package `warden`, with nothing of RAGEN's in reach. It starts once for each
program, so it avoids modules that are slow to import, such as `json`, `pathlib` and `typing`.
"""
