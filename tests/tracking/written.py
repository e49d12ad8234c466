"""Reads what the trackers' own clients wrote to disk."""

import json
import struct
from collections import defaultdict

BLOCK, HEADER = 32768, struct.Struct("<IHB")
ENDS_A_RECORD = (1, 4)


def records(file, kind):
    """wandb and swanlab both keep protocol buffers in a LevelDB log, after a header of 7 bytes."""
    data, at, record = file.read_bytes(), 7, b""
    while at < len(data):
        if (left := BLOCK - at % BLOCK) < HEADER.size:
            at += left
            continue
        _, size, part = HEADER.unpack_from(data, at)
        at += HEADER.size + size
        record += data[at - size : at]
        if part in ENDS_A_RECORD:
            yield kind.FromString(record)
            record = b""


def wandb_records(run, field):
    from wandb.proto.wandb_internal_pb2 import Record

    files = sorted(run.glob("trackers/wandb/offline-run-*/*.wandb"))
    return [getattr(record, field) for file in files for record in records(file, Record) if record.HasField(field)]


def wandb_rows(run):
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row.item}
        | {"_step": row.step.num}
        for row in wandb_records(run, "history")
    ]


def swanlab_records(run, field):
    from swanlab.proto.swanlab.record.v1.record_pb2 import Record

    files = sorted(run.glob("trackers/swanlab/run-*/*.swanlab"))
    return [getattr(record, field) for file in files for record in records(file, Record) if record.HasField(field)]


def swanlab_steps(run):
    steps = defaultdict(dict)
    for scalar in swanlab_records(run, "scalar"):
        steps[scalar.step][scalar.key] = scalar.value.number
    return steps


def tensorboard_events(run):
    """Through the reader of TensorBoard's server, which is what hides the steps that a resume did again."""
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    events = EventAccumulator(str(run / "trackers" / "tensorboard"), size_guidance={"tensors": 0})
    return events.Reload()


def tensorboard_series(events, tag):
    from tensorboard.util.tensor_util import make_ndarray

    return [(event.step, make_ndarray(event.tensor_proto).item()) for event in events.Tensors(tag)]
