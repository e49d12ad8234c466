# Environment tags. `env_config` holds the arguments of the environment's config dataclass.
# The prompt's legend and action list come from the live environment, so they are not repeated here.
custom_envs:
  SimpleSokoban:
    env_type: sokoban
    max_actions_per_traj: 10
    env_instruction: &sokoban >-
      This is Sokoban. Get every box onto a target. Walking into a box pushes it one cell, unless a wall or another
      box is behind it. You cannot pull a box.
    max_tokens: 100
    env_config: {dim_x: 6, dim_y: 6, num_boxes: 1, max_steps: 100}

  CoordSokoban:
    env_type: sokoban
    max_actions_per_traj: 10
    env_instruction: *sokoban
    max_tokens: 120
    env_config: {dim_x: 6, dim_y: 6, num_boxes: 1, max_steps: 100, observation_format: grid_coord}

  LargerSokoban:
    env_type: sokoban
    max_actions_per_traj: 10
    env_instruction: *sokoban
    max_tokens: 100
    env_config: {dim_x: 8, dim_y: 8, num_boxes: 2, max_steps: 100, search_depth: 10}

  SokobanDifferentGridVocab:
    env_type: sokoban
    max_actions_per_traj: 10
    env_instruction: *sokoban
    max_tokens: 100
    env_config:
      dim_x: 6
      dim_y: 6
      num_boxes: 1
      max_steps: 100
      search_depth: 30
      grid_lookup: {0: W, 1: ., 2: G, 3: C, 4: B, 5: A, 6: "@"}

  FrozenLake:
    env_type: frozen_lake
    max_actions_per_traj: 10
    env_instruction: &frozen_lake Cross the frozen lake to the goal. Falling into a hole ends the game.
    max_tokens: 100
    env_config: null

  CoordFrozenLake:
    env_type: frozen_lake
    max_actions_per_traj: 10
    env_instruction: *frozen_lake
    max_tokens: 120
    env_config: {observation_format: grid_coord}

  Bandit:
    env_type: bandit
    max_actions_per_traj: 1
    env_instruction: ""
    max_tokens: 100
    env_config: {split: train}

  BanditTest:
    env_type: bandit
    max_actions_per_traj: 1
    env_instruction: ""
    max_tokens: 100
    env_config: {split: test}

  Countdown:
    env_type: countdown
    max_actions_per_traj: 1
    env_instruction: >-
      Combine the numbers into an expression that equals the target. Use each number exactly once, with + - * / and
      brackets. Give only the expression, with no equals sign.
    max_tokens: 100
    env_config: null
