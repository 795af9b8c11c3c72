# A store of shared variables that outlives its clients. For psd.service, copy it to /etc/psd/.
#   psctl -c cluster.yaml add a 5
cluster:
  ps: [127.0.0.1:2222]
variables: {a: 8, b: [5.0, 1.5]}
state: {dir: state}
shutdown: never
