# One power learns Diplomacy with LoRA and GRPO, in a league of bots and its own earlier adapters.
defaults:
  - base
  - _self_

lora:
  rank: 32

actor_rollout_ref:
  actor:
    optim:
      lr: 1e-5
  rollout:
    max_model_len: 12000
    response_length: 512
    rollout_filter_ratio: 1.0
    max_loras: 9  # the league's checkpoints and the learner

algorithm:
  adv_estimator: grpo

trainer:
  experiment_name: diplomacy

agent_proxy:
  max_turn: 60
  max_actions_per_turn: 1
  enable_think: false  # the game has its own <analysis>
  constrain_actions: true
  without_history: true

es_manager:
  train:
    env_groups: 16
    group_size: 8
    env_configs:
      tags: [Diplomacy]
  val:
    env_groups: 28
    group_size: 1
    env_configs:
      tags: [Diplomacy]

custom_envs:
  Diplomacy:
    warm_up: [0, 8]

league:
  enable: true
  players: ["bot:random", "bot:chaos", "bot:defensive", "bot:territorial", "bot:coordinated", "bot:dumbbot", base]
  matches:
    every: 50
    games: 7

ctx_manager:
  prompts:
    system: "{instruction}\n{legend}"
    task: ""
    turn: |-
      {state}
      Your notes: {notes}
      Reply in exactly this form: {format}
