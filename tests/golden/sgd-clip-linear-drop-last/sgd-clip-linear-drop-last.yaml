cluster: {ps: ["localhost:0"], worker: 2}
sync: {slots: 3}
model:
  layers: [{units: 9, activation: tanh}, {units: 7, activation: tanh}, {units: 1}]
  loss: mse
  init: init.safetensors
optimizer:
  name: sgd
  learning_rate: 0.1
  momentum: 0.9
  weight_decay: 0.05
  clip_norm: 1.0
  schedule: linear
data: {train: data.csv, normalize: none}
train: {epochs: 3, batch_size: 13, shuffle: false, drop_last: true}
