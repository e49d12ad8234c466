"""Rollouts. `agent_proxy` is the way in, and `agent_loop.py` shows how an episode is played."""
