cluster: {ps: ["localhost:0"], worker: 2}
model:
  layers: [{units: 24, activation: tanh}, {units: 1}]
  loss: binary_cross_entropy
  init: init.safetensors
  class_weight: {1: 4.5}
optimizer: {name: sgd, learning_rate: 0.05}
data: {train: data.csv, label: y, normalize: none, weight: w}
train: {epochs: 4, batch_size: 25, shuffle: false}
