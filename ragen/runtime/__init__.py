"""What training, evaluation, leagues and data export share: the checks before a run, and its running models."""
