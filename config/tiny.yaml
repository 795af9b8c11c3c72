# A regression small enough to start by hand, in any order:
#   psd -c tiny.yaml
#   psd-worker train -c tiny.yaml --task 0      (and 1, 2 and 3)
# tiny.csv is synthetic: y = sin(2 x1) + x2 x3 + x4 / 2 - x5 / 4.
cluster:
  ps: [localhost:0]
  worker: 4
  address_dir: run
model:
  layers:
    - {units: 10, activation: tanh}
    - {units: 1}
  loss: mse
optimizer:
  name: adam
  learning_rate: 0.01
data:
  train: tiny.csv
train:
  epochs: 200
  batch_size: 50
  output: tiny.safetensors
