"""Play in the browser: a person, a checkpoint or a server in any seat, with games that are saved and exported."""
