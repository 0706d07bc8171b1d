# A SLURM job for each job of the sweep, with a task for each GPU.
defaults:
  - submitit_slurm

submitit_folder: ${hydra.sweep.dir}/slurm/%j
nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${trainer.devices} # null for CPUs
cpus_per_task: 4
mem_gb: 32
timeout_min: 240 # a job that needs longer requeues itself
signal_delay_s: 120
stderr_to_stdout: true
additional_parameters:
  requeue: true
