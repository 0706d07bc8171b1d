shift: null
mixup: null
time_mask: null
filter: null
