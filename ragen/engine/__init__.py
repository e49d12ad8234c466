"""Engines turn requests into replies, behind one asynchronous interface."""
