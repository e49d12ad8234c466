# Diplomacy with negotiation, memory and the composite reward that the tag DiplomacyPress sets.
defaults:
  - _16_diplomacy
  - _self_

trainer:
  experiment_name: diplomacy-press

agent_proxy:
  memory:
    enable: true

es_manager:
  train:
    env_configs:
      tags: [DiplomacyPress]
  val:
    env_configs:
      tags: [DiplomacyPress]

custom_envs:
  DiplomacyPress:
    warm_up: [0, 8]
