seed: 0
data:
  train: text.txt
  validation: null
  validation_share: 0.05
  weights: null
  max_documents: null
  deduplicate: false
  format: auto
  text_field: text
  encoding: utf-8
  documents: blocks
  max_length: 32
  max_unknown_share: 0.1
tokenizer:
  name: null
  kind: wordpiece
  cased: false
  vocab_size: 80
  new_words: null
masking:
  unit: token
  plain_words: true
  selection: budget
  rate: 0.15
  final_rate: null
  start_probability: null
  rate_of: tokens
  rounding: nearest
  max_targets: null
  span_weights:
  - 1.0
  gap: 0
  short_text_rules: false
  corruption_per: token
  mask_share: 0.8
  similar_share: 0.0
  random_share: 0.1
  random_from: vocabulary
  copies: 10
  dictionary: null
  lexicon: null
  annotations: null
  tagger: null
  synonyms: null
  embeddings: null
objective:
  name: mlm_nsp
model:
  layers: 1
  width: 8
  heads: 2
  architecture: bert
  dropout: 0.0
  initialisation: local
  from_pretrained: null
train:
  steps: 6
  batch_size: 4
  learning_rate: 0.01
  warmup_share: 0.1
  decay_share: 0.6
  weight_decay: 0.01
  max_grad_norm: 1.0
  precision: auto
  micro_batch_size: 32
  gradient_checkpointing: false
  compile: false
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
  name: bert
  dir: run
wandb:
  mode: null
  project: null
  entity: null
  group: null
