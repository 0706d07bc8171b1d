# A pretrained encoder, whose features are appended to the network's in each frame. Stage 1 has the same settings.
encoder:
  name: null # on the Hugging Face Hub, or a folder; encoder=NAME is short for it
  revision: null # a branch, tag or commit on the Hub
  layers: null # the layers whose frames are used, such as [2,4]; null takes the middle one and the last
  fine_tune: 0 # how many of the last layers are fine-tuned
  lr: 5.0e-5 # the learning rate of the fine-tuned layers
  width: 128 # how many features the encoder adds to each frame
