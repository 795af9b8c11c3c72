cluster: {ps: ["localhost:0"], worker: 2}
sync: {slots: 3}
model:
  layers: [{units: 9, activation: tanh}, {units: 7, activation: tanh}, {units: 1}]
  loss: mse
  init: init.safetensors
optimizer:
  name: adagrad
  learning_rate: 0.1
  initial_accumulator: 0.1
  schedule: one_cycle
  pct_start: 0.45
  div_factor: 4
  final_div_factor: 2
  groups: [{match: ["layers.0.weight"], learning_rate: 0.3, weight_decay: 0.1}]
data: {train: data.csv, normalize: none}
train: {epochs: 3, batch_size: 13, shuffle: false}
