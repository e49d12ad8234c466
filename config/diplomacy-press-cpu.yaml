# diplomacy-cpu with negotiation, memory and the composite reward. Every text is a few words long.
defaults:
  - diplomacy-cpu
  - _self_

trainer:
  experiment_name: diplomacy-press-cpu-${timestamp:}
  total_training_steps: 2

agent_proxy:
  memory:
    enable: true
    top_k: 2
    note_tokens: 12

es_manager:
  train:
    env_groups: 1
    env_configs:
      tags: [DiplomacyPress]
  val:
    env_configs:
      tags: [DiplomacyPress]

custom_envs:
  DiplomacyPress:
    env_config:
      horizon: 1
      observation: compact
      analysis_tokens: 0
      min_messages: 1
      message_tokens: 12
      goals_tokens: 8
      diary_tokens: 8
