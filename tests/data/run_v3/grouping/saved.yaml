# To use these groups, edited or not, add to a command: --config-dir THIS_RUN grouping=saved
group1: [motor]
group2: [beep, hiss, rattle]
group3: [chirp, siren]
