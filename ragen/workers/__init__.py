"""Workers hold the models; a launcher places them, on Ray or in this process."""
