# Fashion-MNIST with the 256-128-100 MLP for which the data set's README lists 88.33%.
#   psd-launch -c fashion-tuned.yaml --run-dir DIR
# Nothing was tuned on the test set. With data.test unset, this job was run for 12 and for 20
# epochs, and reached 90.1% and 90.6% on its validation split; dropout and the schedule were first
# guesses. The better one was then run on the test set, once, and reached 89.45%.
cluster:
  ps: [localhost:0]
  worker: 2
  address_dir: run
model:
  layers:
    - {units: 256, activation: relu, dropout: 0.2}
    - {units: 128, activation: relu, dropout: 0.2}
    - {units: 100, activation: relu}
    - {units: 10}
  loss: cross_entropy
optimizer:
  name: adam
  learning_rate: 0.002
  schedule: cosine
  warmup_steps: 100
data:
  train:
    features: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    labels: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
  test:
    features: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    labels: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
  validation_split: 0.1
train:
  epochs: 20
  batch_size: 256
  output: fashion-tuned.safetensors
  history: fashion-tuned-history.csv
