# Evaluates a model behind an API: `python -m ragen.eval_api`. See docs/api-models.md.
defaults:
  - base
  - _self_

model_path: gpt-4o

# Short names for model_config.model_name or model_path. Any other model needs no entry: see actor_rollout_ref.rollout.api.
model_info:
  gpt-4o: {provider_name: openai, model_name: gpt-4o}
  gpt-4o-mini: {provider_name: openai, model_name: gpt-4o-mini}
  claude-haiku: {provider_name: anthropic, model_name: claude-haiku-4-5}
  claude-sonnet: {provider_name: anthropic, model_name: claude-sonnet-4-6}
  deepseek-chat: {provider_name: deepseek, model_name: deepseek-chat}

actor_rollout_ref:
  rollout:
    name: api
    response_length: 512
    val_kwargs:
      temperature: 0

es_manager:
  val:
    env_groups: 256
    group_size: 1
