cluster: {ps: ["localhost:0"], worker: 2}
model:
  layers: [{units: 24, activation: relu}, {units: 1}]
  loss: mse
  init: init.safetensors
optimizer: {name: sgd, learning_rate: 0.02}
data: {train: data.csv, label: y, normalize: none, weight: w}
train: {epochs: 4, batch_size: 25, shuffle: false}
