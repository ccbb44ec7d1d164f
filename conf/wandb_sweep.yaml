# wandb sweep conf/wandb_sweep.yaml, and then `wandb agent` with the id that it prints.
# Add what all runs share, such as data.train=corpus.txt, before ${args}.
command: ["${env}", "${interpreter}", -m, pretrain, train, "${args}"]
method: bayes
run_cap: 20
metric:
  name: eval/loss
  goal: minimize
parameters:
  masking:
    values: [dynamic, ngram, span]
  train.learning_rate:
    distribution: log_uniform_values
    min: 3.0e-4
    max: 1.0e-2
