# Fashion-MNIST with a PyTorch model. The script brings the model and the data.
#   psd-launch -c convnet.yaml --run-dir DIR -- python3 convnet.py
cluster:
  ps: [localhost:0]
  worker: 2
  address_dir: run
optimizer:
  name: adamw
  learning_rate: 0.005
  schedule: cosine
train:
  epochs: 3
  batch_size: 128
  output: convnet.safetensors
