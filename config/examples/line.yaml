# The job of line.c, which brings the model and the data.
cluster:
  ps: [localhost:0]
  worker: 2
  address_dir: run
optimizer: {name: sgd, learning_rate: 0.3}
train: {epochs: 50, batch_size: 20}
