"""Leagues: who has played whom, how strong each is, and who plays next. No model is loaded here."""
