defaults:
  - cache_schema
  - common
  - _self_

hydra:
  help:
    template: |
      pretrain cache: list the cache's entries.
      pretrain cache clean [older_than=30d] [max_size=50GB]: remove those that no job is using.

      $CONFIG
