"""The trackers of `trainer.logger`: wandb, swanlab, TensorBoard and Axiom.

Their clients prompt, take over streams and signals, keep one run for each process, and can hang. So each runs in a
process of its own, and training only appends messages to a file that this process reads:

    Trackers -> TrackerProcess (both in group.py) -> queue file -> host.py -> a TrackerClient (NAME_client.py)
"""
