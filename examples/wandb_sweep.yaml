# A search on Weights & Biases. Register it with `wandb sweep examples/wandb_sweep.yaml`,
# and then run `wandb agent ENTITY/mtl-sed/ID` on each machine.
project: mtl-sed
program: train.py
method: bayes
run_cap: 20
metric:
  name: validation/final_score
  goal: maximize
parameters: # any override, by its dotted key
  optimizer.lr: { distribution: log_uniform_values, min: 1.0e-5, max: 1.0e-2 }
  alpha: { distribution: uniform, min: 0.5, max: 1.0 }
  augment: { values: [mixup, stage2] }
  tasks: { values: [[events, acc], [events, acc, scene]] }
  balance_classes: { values: [false, true] }
  trainer.gradient_clip_val: { values: [null, 1] }
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - logger=wandb
  - experiment=demo # and the other settings that every job has
  - ${args_no_hyphens}
