# @package _global_
defaults:
  - override /masking: span

objective:
  name: mlm_sbo
