# @package _global_
defaults:
  - override /masking: modernbert
  - override /objective: mlm
