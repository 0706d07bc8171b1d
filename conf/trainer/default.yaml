accelerator: auto # a CUDA device if there is one
devices: 1 # on each node: a number, GPU indices as in [0,2], or auto for all
num_nodes: 1
precision: auto # bf16-mixed where the hardware has bfloat16, otherwise 32-true
max_epochs: 200
max_steps: null
max_time: null # DD:HH:MM:SS
check_val_every_n_epoch: 1
val_check_interval: null # steps, if check_val_every_n_epoch is null
log_every_n_steps: 10
enable_progress_bar: true
