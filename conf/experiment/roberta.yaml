# @package _global_
defaults:
  - override /masking: dynamic
  - override /objective: mlm
