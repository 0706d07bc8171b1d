# Weights that follow each task's uncertainty (Kendall et al., 2018). They start equal, and alpha is not used.
name: learned
alpha: null
lr: 0.03
