cluster: {ps: ["localhost:0"], worker: 2}
sync: {slots: 3}
model:
  layers: [{units: 9, activation: tanh}, {units: 7, activation: tanh}, {units: 1}]
  loss: mse
  init: init.safetensors
optimizer:
  name: adamw
  learning_rate: 0.02
  weight_decay: 0.3
  clip_norm: 1.0
  schedule: one_cycle
  groups:
    - {match: ["*.bias"], weight_decay: 0}
    - {match: ["layers.1.*", "layers.2.bias"], learning_rate: 0.05}
data: {train: data.csv, normalize: none}
train: {epochs: 3, batch_size: 13, shuffle: false}
