# @package _global_
defaults:
  - override /masking: mass

objective:
  name: mass
