# Evaluates a model behind an API: `python -m ragen.eval_api`. See docs/api-models.md.
defaults:
  - base
  - _self_

model_path: gpt-5.4

# Short names for model_config.model_name or model_path. Any other model needs no entry: see actor_rollout_ref.rollout.api.
model_info:
  gpt-5.4: {provider_name: openai, model_name: gpt-5.4}
  gpt-5.4-mini: {provider_name: openai, model_name: gpt-5.4-mini}
  # OpenAI shuts these two down on 14 January 2027.
  gpt-4o: {provider_name: openai, model_name: gpt-4o}
  gpt-4o-mini: {provider_name: openai, model_name: gpt-4o-mini}
  claude-haiku: {provider_name: anthropic, model_name: claude-haiku-4-5}
  claude-sonnet: {provider_name: anthropic, model_name: claude-sonnet-4-6}
  deepseek-flash: {provider_name: deepseek, model_name: deepseek-flash}
  # DeepSeek has retired this name, which stood for its flash model with thinking off.
  deepseek-chat: {provider_name: deepseek, model_name: deepseek-flash, generation_kwargs: {thinking: {type: disabled}}}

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
