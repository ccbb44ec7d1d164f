# @package _global_
defaults:
  - override /masking: pmi
  - override /objective: mlm
