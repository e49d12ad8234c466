"""What every dataset environment reads its tasks with."""

from ragen.env.data.dataset import Dataset, DatasetConfig, once_per_process
from ragen.env.data.json_rows import read_json
from ragen.env.data.pool import GeneratedTasks, TaskPool, Tasks
from ragen.env.data.rows import Column, Row

__all__ = [
    "Column",
    "Dataset",
    "DatasetConfig",
    "GeneratedTasks",
    "Row",
    "TaskPool",
    "Tasks",
    "once_per_process",
    "read_json",
]
