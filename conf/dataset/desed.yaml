name: desed
root: ???
sources: [synthetic, strong_real, weak, unlabelled]
test: validation # or public_eval
