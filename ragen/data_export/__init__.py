"""Scored groups for use elsewhere, in Atropos's format: to a file (`ragen process`) or to a hub (`ragen serve`)."""
