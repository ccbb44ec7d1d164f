defaults:
  - train
  - _self_

hydra:
  help:
    header: "pretrain prepare [data.train=PATH] ...: fill the cache for train, whose settings it takes."
