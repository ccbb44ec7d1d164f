seed: 0
data:
  train: text.txt
  validation: null
  exclude: null
  mine_from: null
  validation_share: 0.05
  weights: null
  max_documents: null
  deduplicate: false
  format: auto
  text_field: text
  encoding: utf-8
  columns: null
  header_line: null
  documents: blocks
  strip_html: false
  skip_bad_records: 0
  max_length: 32
  max_unknown_share: 0.1
  legacy_reading: false
  in_order: false
  workers: null
tokenizer:
  name: null
  kind: wordpiece
  cased: false
  lowercase: null
  lossless: true
  vocab_size: 80
  new_words: null
masking:
  unit: token
  plain_words: true
  selection: walk
  rate: null
  final_rate: null
  start_probability: 0.15
  rate_of: tokens
  rounding: nearest
  max_targets: null
  span_weights:
  - 0.7
  - 0.2
  - 0.1
  gap: 1
  short_text_rules: true
  corruption_per: token
  mask_share: 0.8
  similar_share: 0.0
  random_share: 0.1
  random_from: vocabulary
  copies: null
  dictionary: null
  lexicon: null
  annotations: null
  tagger: null
  synonyms: null
  embeddings: null
objective:
  name: mlm
  auxiliary:
    bag_of_words: 1.0
recipe:
  name: transfer
model:
  layers: 1
  width: 8
  heads: 2
  architecture: bert
  dropout: 0.0
  initialisation: lsa
  embeddings_from: null
  from_pretrained: null
  trust_remote_code: false
train:
  steps: null
  epochs: null
  max_time: 0.2s
  schedule_from: null
  extend_to: null
  dry_run: false
  batch_size: 4
  learning_rate: 0.003
  warmup_share: 0.1
  decay_share: 0.6
  optimiser: muon
  weight_decay: 0.01
  max_grad_norm: 1.0
  precision: auto
  fast_math: true
  micro_batch_size: 32
  gradient_checkpointing: false
  compile: false
  cuda_graphs: true
  attention: dense
  workers: 0
  log_every: 2
  eval_every: 250
  eval_rows: 1024
  save_every: 500
  keep_checkpoints: 2
  stop_after: 3
  timeout_seconds: 1800
run:
  name: ngram
  dir: timed
  metric: eval_loss
wandb:
  mode: null
  project: null
  entity: null
  group: null
