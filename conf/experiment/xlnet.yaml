# @package _global_
defaults:
  - override /masking: xlnet
  - override /objective: permutation
