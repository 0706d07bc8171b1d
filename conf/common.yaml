# Shared by every command.
defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

cache_dir: ${oc.env:MTL_SED_CACHE,${user_cache_dir:}}

# Hydra writes nothing itself: a run folder is only touched once it is known to be free.
hydra:
  job:
    name: mtl-sed
  output_subdir: null
  run:
    dir: .
