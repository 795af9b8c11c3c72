"""One task of TensorFlow's SyncReplicasOptimizer on Fashion-MNIST. The last rank is the ps."""
# mypy: disable-error-code="import"

import argparse
import os
from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf

from bench.peers import training


def forward(weights: list[tuple[Any, Any]], values: Any) -> Any:
    for weight, bias in weights[:-1]:
        values = tf.nn.relu(tf.nn.bias_add(tf.matmul(values, weight), bias))
    return tf.nn.bias_add(tf.matmul(values, weights[-1][0]), weights[-1][1])


def open_session(server: Any, config: Any, optimizer: Any, chief: bool) -> Any:
    """`optimizer` is the SyncReplicasOptimizer, or None in asynchronous training."""
    readiness = {
        "local_init_op": optimizer.chief_init_op if chief else optimizer.local_step_init_op,
        "ready_for_local_init_op": optimizer.ready_for_local_init_op,
    } if optimizer else {"ready_op": tf.report_uninitialized_variables()}
    # The default of 30 s would dominate the start.
    manager = tf.train.SessionManager(recovery_wait_secs=0.05, **readiness)
    if chief:
        return manager.prepare_session(server.target, tf.global_variables_initializer(),
                                       config=config)
    return manager.wait_for_session(server.target, config=config)


def start_worker(arguments: argparse.Namespace, cluster: Any, config: Any) -> tuple[Any, str]:
    """Returns this rank's server and its device."""
    server = tf.train.Server(cluster, "worker", arguments.rank, config=config)
    device = f"/job:worker/task:{arguments.rank}"
    config.device_filters.extend(["/job:ps", device])
    tf.set_random_seed(0)
    return server, device


def work(arguments: argparse.Namespace, cluster: Any, config: Any) -> None:
    server, device = start_worker(arguments, cluster, config)
    chief = arguments.rank == 0
    data = training.read_own_part(arguments)
    with tf.device(device):  # The data lives in the worker, and a step feeds only row numbers.
        feeds = [tf.placeholder(array.dtype, array.shape) for array in data]
        stored = [tf.Variable(feed, trainable=False, collections=[]) for feed in feeds]
        rows = tf.placeholder(tf.int64, [None])
        x, y = (tf.gather(variable, rows) for variable in stored)
    with tf.device(tf.train.replica_device_setter(worker_device=device, cluster=cluster)):
        weights = [(tf.get_variable(f"w{index}", shape), tf.Variable(tf.zeros(shape[1])))
                   for index, shape in enumerate(zip(arguments.layers, arguments.layers[1:]))]
        loss = tf.reduce_mean(
            tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=forward(weights, x)))
        optimizer = tf.train.SyncReplicasOptimizer(tf.train.AdamOptimizer(training.LEARNING_RATE),
                                                   arguments.workers, arguments.workers)
        train = optimizer.minimize(loss, tf.train.get_or_create_global_step())
        test_x = tf.placeholder(tf.float32, [None, arguments.layers[0]])
        predict = tf.argmax(forward(weights, test_x), 1)

    session = open_session(server, config, optimizer, chief)
    session.run([variable.initializer for variable in stored], dict(zip(feeds, data)))
    batches, clock = training.batches(arguments, len(data[0])), training.Clock(arguments.warmup)
    del data
    if chief:  # No initial tokens: with them, workers run ahead and their gradients are dropped.
        optimizer.get_chief_queue_runner().create_threads(session, daemon=True, start=True)

    step, take_step = 0, session.make_callable(train, [rows])
    while step < arguments.steps:
        step = int(take_step(next(batches)))  # The token is the global step.
        clock.step_taken(step)
    if chief:
        figures = {}
        if arguments.evaluate:
            pixels, labels = training.read_fashion(arguments.fashion, "t10k")
            figures["accuracy"] = float((session.run(predict, {test_x: pixels}) == labels).mean())
        clock.report(figures, {"TensorFlow": tf.__version__})


def run_task(arguments: argparse.Namespace, worker: Callable[..., None]) -> None:
    tf.disable_v2_behavior()
    cluster = tf.train.ClusterSpec({"worker": arguments.addresses[:-1],
                                    "ps": arguments.addresses[-1:]})
    config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    if arguments.rank == arguments.workers:
        tf.train.Server(cluster, "ps", 0, config=config).join()
    worker(arguments, cluster, config)
    os._exit(0)  # The chief's queue runner waits for further gradients for ever.


if __name__ == "__main__":
    run_task(training.make_parser().parse_args(), work)
