# @package _global_
defaults:
  - override /masking: ernie
  - override /objective: mlm_nsp
