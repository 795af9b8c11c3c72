cluster: {ps: ["localhost:0"], worker: 3}
model:
  layers: [{units: 24, activation: gelu}, {units: 1}]
  loss: huber
  init: init.safetensors
optimizer: {name: sgd, learning_rate: 0.1}
data: {train: data.csv, label: y, normalize: none, weight: w}
train: {epochs: 4, batch_size: 25, shuffle: false}
