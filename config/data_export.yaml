# Defaults of `ragen process` and `ragen serve`.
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
  hub_timeout_s: 60
