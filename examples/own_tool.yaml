# python train.py --config-name examples/own_tool.yaml
defaults:
  - _10_gsm8k
  - _self_

trainer:
  experiment_name: gsm8k-tools

agent_proxy:
  tools: [calculator, "examples/own_tool.py:convert"]
  parsers:
    - {type: think, failure_reward: -0.2}
    - type: examples/own_tool.py:after_hashes
      reward: 0.1
      format: "#### ..."
      feedback: "End with #### and your result."
