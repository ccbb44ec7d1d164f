# @package _global_
defaults:
  - override /masking: ngram
  - override /objective: mlm
