# A recommender for the MovieLens ratings that `make demo-ratings` fetches, or any like them.
#   psd-launch -c ratings.yaml --set data.train=FILE --run-dir DIR
cluster: {ps: [localhost:0], worker: 2, address_dir: run}
model:
  embeddings: {columns: [userId, movieId], dim: 16, interaction: fm}
  layers: [{units: 32, activation: relu}, {units: 1}]
  loss: mse
data: {train: ratings.csv, label: rating, validation_split: 0.2}
train:
  epochs: 20
  batch_size: 256
  early_stopping: {patience: 2}
  output: ratings.safetensors
