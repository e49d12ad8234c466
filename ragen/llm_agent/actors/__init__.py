"""Environments in Ray actors, for tags with `actors` above 0. Ray is imported only once one of them is used."""
