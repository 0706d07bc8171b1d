# Curves and plots go to Weights & Biases too.
name: wandb
project: ${oc.env:WANDB_PROJECT,mtl-sed}
entity: null
group: ${oc.env:WANDB_RUN_GROUP,null} # null is the name of the sweep's folder, or of a single run's folder
tags: []
mode: null # online, offline or disabled; null follows WANDB_MODE
upload_audio: false # whether to upload the example clips' audio
upload_model: false
