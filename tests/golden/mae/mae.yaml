cluster: {ps: ["localhost:0"], worker: 2}
model:
  layers: [{units: 24, activation: tanh}, {units: 1}]
  loss: mae
  init: init.safetensors
optimizer: {name: sgd, learning_rate: 0.05, momentum: 0.9}
data: {train: data.csv, label: y, normalize: none}
train: {epochs: 4, batch_size: 25, shuffle: false}
