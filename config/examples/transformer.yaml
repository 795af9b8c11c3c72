# A small PyTorch transformer. What its script would give torch.optim is here.
#   psd-launch -c transformer.yaml --run-dir DIR -- python3 transformer.py
cluster:
  ps: [localhost:0]
  worker: 2
  address_dir: run
optimizer:
  name: adamw
  learning_rate: 0.01
  weight_decay: 0.1
  groups:
    - {match: ["*.bias", "*norm*"], weight_decay: 0}
  clip_norm: 0.5
  schedule: one_cycle
train:
  epochs: 5
  batch_size: 32
  drop_last: true
  output: transformer.safetensors
