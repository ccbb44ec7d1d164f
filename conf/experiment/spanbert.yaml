# @package _global_
defaults:
  - override /masking: span
  - override /objective: mlm_sbo
