# How Hydra behaves for every command: no folder or log of its own, and a short help page.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: runs/.multirun
    subdir: .
  help:
    template: |
      ${hydra.help.header}

      Presets, chosen with group=name:

      $APP_CONFIG_GROUPS
      Settings, changed with key=value (docs/configuration.md explains each):

      $CONFIG
      --cfg job         print the settings and stop
      --multirun        run every combination, as in seed=0,1,2
      --config-dir DIR  look in DIR for presets of your own
