# A recommender with embedding tables. The script brings the model and the data.
#   psd-launch -c recommender.yaml --run-dir DIR -- python3 recommender.py
cluster:
  ps: [localhost:0, localhost:0]     # Each holds half of the rows.
  worker: 2
  address_dir: run
optimizer:
  name: adam                         # For the model's one dense parameter.
  learning_rate: 0.01
  embeddings: {name: adagrad, learning_rate: 0.2}
train:
  epochs: 5
  batch_size: 1024
  output: recommender.safetensors
