# Defaults for models behind an HTTP API (actor_rollout_ref.rollout.name=api).
actor_rollout_ref:
  rollout:
    api:
      provider: openai
      model: null
      base_url: null
      api_key_env: null
      max_concurrency: 16
      servers: []
      timeout_s: 600
      max_retries: 5
      outage_timeout_s: 180
      logprobs: false
      options: {}
