# @package _global_
defaults:
  - override /masking: whole_word
  - override /objective: mlm_nsp
