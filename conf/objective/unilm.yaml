# @package _global_
defaults:
  - override /masking: unilm

objective:
  name: unilm
