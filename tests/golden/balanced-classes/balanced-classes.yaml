cluster: {ps: ["localhost:0"], worker: 3}
model:
  layers: [{units: 24, activation: tanh}, {units: 3}]
  loss: cross_entropy
  init: init.safetensors
  class_weight: balanced
optimizer: {name: sgd, learning_rate: 0.1}
data: {train: data.csv, label: y, normalize: none}
train: {epochs: 4, batch_size: 25, shuffle: false}
