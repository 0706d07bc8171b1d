name: desed
root: ???
test: validation # or public_eval
