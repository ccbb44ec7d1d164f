# @package _global_
defaults:
  - override /masking: mass
  - override /objective: mass
