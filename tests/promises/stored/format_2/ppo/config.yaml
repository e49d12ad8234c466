system:
  CUDA_VISIBLE_DEVICES: null
seed:
  train: 10000
  val: 123
model_path: random:qwen2
micro_batch_size_per_gpu: null
micro_token_budget: 8192
ppo_mini_batch_size: 4
grpo_advantage_length_weight: false
lora:
  rank: 0
  alpha: 64.0
  target_modules: all-linear
  base_dtype: auto
actor_rollout_ref:
  model:
    path: random:qwen2
    override_config:
      num_hidden_layers: 1
      hidden_size: 8
      intermediate_size: 8
      num_attention_heads: 1
      num_key_value_heads: 1
      rope_parameters:
        rope_type: default
        rope_theta: 100.0
    revisions: {}
    trust_remote_code: false
    enable_gradient_checkpointing: false
    lora_rank: 0
    lora_alpha: 64.0
    target_modules: all-linear
    base_dtype: auto
    custom_chat_template: null
    template_date: null
  actor:
    ppo_mini_batch_size: 4
    ppo_micro_batch_size_per_gpu: null
    ppo_epochs: 1
    shuffle: false
    grad_clip: 1.0
    loss_agg_mode: token-mean
    optim:
      lr: 0.001
      betas:
      - 0.9
      - 0.999
      weight_decay: 0.01
    use_ref: true
    entropy_coeff: 0.02
    use_kl_loss: false
    kl_loss_coef: 0.0
    kl_loss_type: kl
    clip_ratio_low: 0.2
    clip_ratio_high: 0.2
    clip_ratio_c: 3.0
    tis_imp_ratio_cap: null
    filter_loss_scaling: none
    fsdp_config:
      param_offload: null
      optimizer_offload: null
  ref:
    log_prob_micro_batch_size_per_gpu: null
    fsdp_config:
      param_offload: null
      optimizer_offload: null
  rollout:
    name: auto
    dtype: auto
    log_prob_micro_batch_size_per_gpu: null
    max_model_len: 3600
    response_length: 32
    max_num_batched_tokens: 8192
    max_num_seqs: 256
    gpu_memory_utilization: null
    kv_cache_gb: null
    tensor_model_parallel_size: 1
    replicas: null
    enforce_eager: false
    free_cache_engine: true
    max_loras: 2
    engine_kwargs: {}
    server_urls: []
    server_wait_s: 300.0
    weight_transfer: auto
    weights_dir: null
    temperature: 1.0
    top_p: 1.0
    top_k: -1
    ignore_eos: false
    rollout_filter_ratio: 1.0
    rollout_filter_strategy: top_p
    rollout_filter_value: null
    rollout_filter_top_p_prob_mode: linear
    rollout_filter_selection_eps: 0.01
    rollout_filter_include_zero: true
    rollout_filter_empty_stop_steps: 5
    rollout_filter_type: largest
    rollout_filter_metric: reward_variance
    val_kwargs:
      do_sample: true
      temperature: 0.5
      top_p: 1.0
      top_k: -1
    api:
      provider: openai
      model: null
      base_url: null
      api_key_env: null
      max_concurrency: 16
      servers: []
      timeout_s: 600.0
      max_retries: 5
      outage_timeout_s: 180.0
      logprobs: false
      options: {}
critic:
  ppo_mini_batch_size: 4
  ppo_micro_batch_size_per_gpu: null
  ppo_epochs: 1
  shuffle: false
  grad_clip: 1.0
  loss_agg_mode: token-mean
  optim:
    lr: 0.001
    betas:
    - 0.9
    - 0.999
    weight_decay: 0.01
  enable: null
  cliprange_value: 0.5
  model:
    path: random:qwen2
    override_config:
      num_hidden_layers: 1
      hidden_size: 8
      intermediate_size: 8
      num_attention_heads: 1
      num_key_value_heads: 1
      rope_parameters:
        rope_type: default
        rope_theta: 100.0
    revisions: {}
    trust_remote_code: false
    enable_gradient_checkpointing: false
    lora_rank: 0
    lora_alpha: 64.0
    target_modules: all-linear
    base_dtype: auto
    fsdp_config:
      param_offload: null
      optimizer_offload: null
algorithm:
  adv_estimator: gae
  policy_loss: ppo
  options: {}
  gamma: 1.0
  lam: 1.0
  bi_level_gae: false
  high_level_gamma: 0.95
  norm_adv_by_std_in_grpo: false
  step_advantage_weight: 1.0
  soft_advantage_reweight: false
  use_kl_in_reward: null
  kl_penalty: kl
  kl_ctrl:
    type: fixed
    kl_coef: 0.001
    horizon: 10000
    target_kl: 0.1
sft:
  source: null
  episodes_per_task: 1
  min_score: null
collapse_detection:
  window: 10
  compute_freq: 5
  num_samples: 64
  first_turn_enabled: true
  multi_turn_enabled: false
rewards:
  weights:
    env: 1.0
  vr_cli:
    thresholds:
    - 0.05
    - 1.0
    - 2.0
    levels:
    - 0.5
    - 0.9
    - 1.0
    max_target_tokens: 128
    lead_in: 'This is what followed:

      '
  latro:
    kl_coef: 0.05
    answer_loss_coef: 1.0
    unfinished_penalty: 0.0
league:
  enable: false
  tag: null
  players:
  - bot:random
  inherit: null
  admit_every: 10
  thin_after: 20
  max_checkpoints: 8
  shares:
    self_play: 0.3
    checkpoints: 0.5
    fixed: 0.2
  weighting: hard
  exponent: 2.0
  ratings:
    elo_k: 32.0
    learner_drift: 0.5
    checkpoint_sigma: 1.0
  matches:
    every: 20
    games: 32
    opponents: null
trainer:
  project_name: ragen_latest
  experiment_name: ppo
  local_log_dir: .
  seed: 0
  launcher: ray
  device: cpu
  memory_gb: null
  n_gpus_per_node: 2
  nnodes: 1
  ray_address: null
  cluster_timeout_s: 30.0
  max_lag: 0
  deterministic: null
  total_training_steps: 2
  critic_warmup: 0
  save_freq: 100
  max_actor_ckpt_to_keep: 1
  resume_mode: auto
  resume_from_path: null
  accept_changes: false
  max_restarts: 3
  worker_timeout_s: 3600.0
  test_freq: 20
  validation_steps: 1
  val_before_train: true
  val_only: false
  logger:
  - console
  logger_timeout_s: 30.0
  generations_to_log_to_wandb:
    val: 20
  save_episodes_freq: 1
  rollout_data_dir: null
  validation_data_dir: null
agent_proxy:
  max_turn: 3
  max_actions_per_turn: 1
  action_sep: '||'
  enable_think: false
  constrain_actions: true
  max_context_window: -1
  without_history: true
  drop_earlier_thinking: false
  parsers: []
  end_on_no_action: false
  tools: []
  max_tool_calls: 4
  tool_timeout_s: 120.0
  max_tool_result_chars: 1000
  use_turn_scores: false
  reward_normalization:
    grouping: state
    method: identity
  best_of_n:
    'n': 1
    gamma: 0.99
    unplayed_future: group_mean
  memory:
    enable: false
    top_k: 5
    capacity: 1000
    note_tokens: 32
    note_chars: 400
    encoder: sentence-transformers/all-MiniLM-L6-v2
  api_players: {}
es_manager:
  format_penalty: -0.1
  train:
    env_groups: 2
    group_size: 2
    env_configs:
      tags:
      - FrozenLake
      n_groups: null
  val:
    env_groups: 4
    group_size: 1
    env_configs:
      tags:
      - FrozenLake
      n_groups: null
  curriculum:
    stages: []
    window: 5
    retire_at: null
  held_out_from: null
ctx_manager:
  prompts:
    system: ''
    task: ''
    feedback: 'Reward: {reward}

      '
    turn: '{state}'
    warning: Your last reply held no valid action.
    cut_off: Your last reply was cut off before its answer. Be briefer.
    tools: 'Before you answer, you may use these tools:

      {tools}

      To use one, write <tool_call>{"name": "its name", "arguments": {"a parameter":
      "its value"}}</tool_call> in place of an answer.'
    tools_spent: You have no tool calls left. Give your answer now.
custom_envs:
  SimpleSokoban:
    env_type: sokoban
    max_actions_per_traj: 10
    env_instruction: This is Sokoban. Get every box onto a target. Walking into a
      box pushes it one cell, unless a wall or another box is behind it. You cannot
      pull a box.
    max_tokens: 100
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      dim_x: 6
      dim_y: 6
      num_boxes: 1
      max_steps: 100
  CoordSokoban:
    env_type: sokoban
    max_actions_per_traj: 10
    env_instruction: This is Sokoban. Get every box onto a target. Walking into a
      box pushes it one cell, unless a wall or another box is behind it. You cannot
      pull a box.
    max_tokens: 120
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      dim_x: 6
      dim_y: 6
      num_boxes: 1
      max_steps: 100
      observation_format: grid_coord
  LargerSokoban:
    env_type: sokoban
    max_actions_per_traj: 10
    env_instruction: This is Sokoban. Get every box onto a target. Walking into a
      box pushes it one cell, unless a wall or another box is behind it. You cannot
      pull a box.
    max_tokens: 100
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      dim_x: 8
      dim_y: 8
      num_boxes: 2
      max_steps: 100
      search_depth: 10
  SokobanDifferentGridVocab:
    env_type: sokoban
    max_actions_per_traj: 10
    env_instruction: This is Sokoban. Get every box onto a target. Walking into a
      box pushes it one cell, unless a wall or another box is behind it. You cannot
      pull a box.
    max_tokens: 100
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      dim_x: 6
      dim_y: 6
      num_boxes: 1
      max_steps: 100
      search_depth: 30
      grid_lookup:
        0: W
        1: .
        2: G
        3: C
        4: B
        5: A
        6: '@'
  FrozenLake:
    env_type: frozen_lake
    max_actions_per_traj: 10
    env_instruction: Cross the frozen lake to the goal. Falling into a hole ends the
      game.
    max_tokens: 100
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      is_slippery: false
  CoordFrozenLake:
    env_type: frozen_lake
    max_actions_per_traj: 10
    env_instruction: Cross the frozen lake to the goal. Falling into a hole ends the
      game.
    max_tokens: 120
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      observation_format: grid_coord
  Bandit:
    env_type: bandit
    max_actions_per_traj: 1
    env_instruction: ''
    max_tokens: 100
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      split: train
  BanditTest:
    env_type: bandit
    max_actions_per_traj: 1
    env_instruction: ''
    max_tokens: 100
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      split: test
  Countdown:
    env_type: countdown
    max_actions_per_traj: 1
    env_instruction: Combine the numbers into an expression that equals the target.
      Use each number exactly once, with + - * / and brackets. Give only the expression,
      with no equals sign.
    max_tokens: 100
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config: null
  MetamathQA:
    env_type: metamathqa
    max_actions_per_traj: 1
    env_instruction: Solve the problem. Give only the final result as your answer.
    max_tokens: 100
    split_actions: false
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config: null
  GSM8K:
    env_type: gsm8k
    max_actions_per_traj: 1
    env_instruction: Solve the problem. Give only the final result as your answer.
    max_tokens: 300
    split_actions: false
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config: null
  WebShop:
    env_type: webshop
    max_actions_per_traj: 9
    env_instruction: Buy the product that the customer asks for. Search the shop,
      open a product, choose its options, then buy it.
    max_tokens: 200
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config: null
  Lean:
    env_type: lean
    max_actions_per_traj: 30
    env_instruction: Prove the theorem in Lean 4. Each action is one tactic, and a
      rejected tactic is discarded.
    max_tokens: 512
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: true
    max_workers: 32
    actors: 0
    timeout_s: 600.0
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config: null
  SimpleSudoku:
    env_type: sudoku
    max_actions_per_traj: 48
    env_instruction: Fill the grid so that no row, column or box holds a number twice.
    max_tokens: 150
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      grid_size: 9
      difficulty: easy
      render_format: with_feedback
  MediumSudoku:
    env_type: sudoku
    max_actions_per_traj: 60
    env_instruction: Fill the grid so that no row, column or box holds a number twice.
    max_tokens: 150
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      grid_size: 9
      difficulty: medium
      render_format: with_feedback
  SmallSudoku:
    env_type: sudoku
    max_actions_per_traj: 10
    env_instruction: Fill the grid so that no row, column or box holds a number twice.
    max_tokens: 150
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      grid_size: 4
      difficulty: easy
      render_format: with_feedback
  LargeSudoku:
    env_type: sudoku
    max_actions_per_traj: 150
    env_instruction: Fill the grid so that no row, column or box holds a number twice.
    max_tokens: 150
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      grid_size: 16
      difficulty: easy
      render_format: with_feedback
  Spatial:
    env_type: spatial
    max_actions_per_traj: 11
    env_instruction: Explore the room until you can answer the question, then answer
      it.
    max_tokens: 500
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      room_size:
      - 20
      - 20
      n_objects: 5
  TicTacToe:
    env_type: tic_tac_toe
    max_actions_per_traj: 5
    env_instruction: Play tic-tac-toe. Three of your marks in a row, a column or a
      diagonal win.
    max_tokens: 100
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      opponent: random
  TicTacToeMinimax:
    env_type: tic_tac_toe
    max_actions_per_traj: 5
    env_instruction: Play tic-tac-toe against a perfect player. Three marks in a line
      win, and a draw is your goal.
    max_tokens: 100
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      opponent: minimax
  TicTacToeDuel:
    env_type: tic_tac_toe_duel
    max_actions_per_traj: 5
    env_instruction: Play tic-tac-toe. Three of your marks in a row, a column or a
      diagonal win.
    max_tokens: 100
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config: null
  TicTacToeSelfPlay:
    env_type: tic_tac_toe_duel
    max_actions_per_traj: 5
    env_instruction: Play tic-tac-toe. Three of your marks in a row, a column or a
      diagonal win.
    max_tokens: 100
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - learner
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config: null
  Diplomacy:
    env_type: diplomacy
    max_actions_per_traj: 60
    env_instruction: You lead one of the seven powers in Diplomacy. Gain supply centres;
      18 win the game.
    max_tokens: 400
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:dumbbot
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config: null
  DiplomacyPress:
    env_type: diplomacy_press
    max_actions_per_traj: 60
    env_instruction: You lead one of the seven powers in Diplomacy, and negotiate
      before each move. Gain supply centres; 18 win.
    max_tokens: 400
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:dumbbot
    warm_up:
    - 0
    - 0
    reward_weights:
      vr_cli: 0.3
      outcome: 0.5
      negotiation: 0.2
    env_config: null
  CodeExec:
    env_type: code_exec
    max_actions_per_traj: 1
    env_instruction: Write a Python program that reads standard input and prints the
      result. Give only the program as your answer.
    max_tokens: 512
    split_actions: false
    parsers: null
    tools: null
    parallel_friendly: true
    max_workers: 32
    actors: 0
    timeout_s: 600.0
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config: null
  Taxi:
    env_type: gymnasium
    max_actions_per_traj: 20
    env_instruction: Drive the taxi to the passenger, pick them up, drive to their
      destination and drop them off.
    max_tokens: 100
    split_actions: true
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      id: Taxi-v4
      action_lookup:
        0: South
        1: North
        2: East
        3: West
        4: Pickup
        5: Dropoff
      color_vocab:
        yellow background: taxi
        green background: taxi with passenger
        bold blue: passenger
        magenta: destination
  ReasoningGym:
    env_type: reasoning_gym
    max_actions_per_traj: 1
    env_instruction: ''
    max_tokens: 300
    split_actions: false
    parsers: null
    tools: null
    parallel_friendly: false
    max_workers: 32
    actors: 0
    timeout_s: 60
    seats: {}
    opponents:
    - bot:random
    warm_up:
    - 0
    - 0
    reward_weights: null
    env_config:
      task: chain_sum
custom_reward_function:
  path: null
  name: compute_score
output:
  dir: results/eval
  filename: val_rollouts.jsonl
  append_timestamp: true
process:
  file: null
  total_groups: 256
  include_tokens: true
serve:
  hub_url: http://localhost:8000
  name: null
  weight: 1.0
  min_batch_allocation: null
  total_groups: null
  max_queued_batches: 3
  keep_equal_scores: false
  max_idle_batches: 20
  hub_timeout_s: 60.0
