# @package _global_
# The objective's own losses under AdamW. Stored runs depend on this: it never changes.
recipe:
  name: classic
