# Defaults for models behind an HTTP API (actor_rollout_ref.rollout.name=api).
actor_rollout_ref:
  rollout:
    api: {}
