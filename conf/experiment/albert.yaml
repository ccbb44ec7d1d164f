# @package _global_
defaults:
  - override /masking: albert
  - override /objective: mlm_sop
