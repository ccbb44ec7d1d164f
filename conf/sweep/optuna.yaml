# @package _global_
# pretrain train +sweep=optuna data.train=corpus.txt     Needs the extra: pip install '.[optuna]'
defaults:
  - override /hydra/sweeper: optuna

run:
  metric: eval_loss
hydra:
  mode: MULTIRUN
  sweep:
    dir: runs/optuna  # optimization_results.yaml names the best trial
  sweeper:
    direction: minimize
    n_trials: 4
    n_jobs: 1
    sampler:
      seed: 0  # so that the same command finds its finished trials, and goes on
    params:
      train.learning_rate: tag(log, interval(3e-4, 1e-2))
      train.weight_decay: choice(0.0, 0.01, 0.1)
