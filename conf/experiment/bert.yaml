# @package _global_
defaults:
  - override /masking: static
  - override /objective: mlm_nsp
