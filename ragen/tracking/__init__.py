"""What a run leaves behind and shows: the run folder and the console."""
