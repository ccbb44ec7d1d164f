# @package _global_
defaults:
  - override /masking: similar_word
  - override /objective: mlm_sop
