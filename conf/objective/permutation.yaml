# @package _global_
defaults:
  - override /masking: xlnet

objective:
  name: permutation
# The masking only chooses the targets: nothing is corrupted.
masking:
  mask_share: 0
  similar_share: 0
  random_share: 0
