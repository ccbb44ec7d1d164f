# @package _global_
defaults:
  - override /masking: unilm
  - override /objective: unilm
