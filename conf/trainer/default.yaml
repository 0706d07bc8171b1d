# Any other argument of Lightning's Trainer is added with a +, as in +trainer.detect_anomaly=true.
accelerator: auto # a CUDA device if there is one
devices: 1 # on each node: a number, GPU indices as in [0,2], or auto for all
num_nodes: 1
precision: auto # bf16-mixed where the hardware has bfloat16, otherwise 32-true; or 16-mixed
compile: false # on a GPU: Triton kernels, and the step as a CUDA graph
max_epochs: 200
max_steps: null
max_time: null # DD:HH:MM:SS
check_val_every_n_epoch: 1
val_check_interval: null # steps, if check_val_every_n_epoch is null
accumulate_grad_batches: 1 # batches whose gradients add up to one step
gradient_clip_val: null # the largest norm of a step's gradient
log_every_n_steps: 10
enable_progress_bar: true
