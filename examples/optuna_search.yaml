# @package _global_
# An experiment that holds a search. Copy it to DIR/experiment/ and run
# python train.py -m --config-dir DIR experiment=optuna_search
defaults:
  - demo
  - override /hydra/sweeper: optuna
  - _self_

hydra:
  sweeper:
    n_trials: 20
    params:
      optimizer.lr: tag(log, interval(1e-4, 1e-2))
      alpha: interval(0.5, 1)
      augment: choice(mixup, stage2)
