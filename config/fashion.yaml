# Fashion-MNIST with a 784-256-128-10 net. The data is Debian's package dataset-fashion-mnist.
#   psd-launch -c fashion.yaml --run-dir DIR
cluster:
  ps: [localhost:0]
  worker: 2
  address_dir: run
model:
  layers:
    - {units: 256, activation: relu}
    - {units: 128, activation: relu}
    - {units: 10}
  loss: cross_entropy
optimizer:
  name: adam
  learning_rate: 0.001
data:
  train:
    features: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    labels: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  test:
    features: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    labels: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
train:
  epochs: 5
  batch_size: 256
  output: fashion.safetensors
  history: fashion-history.csv
