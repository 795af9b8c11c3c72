"""One task of TensorFlow's parameter server on the click log. The last rank is the ps.

sync    SyncReplicasOptimizer takes one step for the workers' whole batch
async   each worker's share of a batch is applied as it comes
"""
# mypy: disable-error-code="import, misc"

import argparse
import time
from functools import partialmethod
from typing import Any

import tensorflow.compat.v1 as tf

from bench.peers import click_log, tf_sync, training
from bench.workload import (ADAGRAD_RATE, CLICK_COUNTS, CLICK_IDS, FIRST_SCALE, FIRST_SQUARES,
                            ROW_WIDTH)


class AdagradOfDistinctRows(tf.train.AdagradOptimizer):
    """Skips the search for repeated ids, which the worker has made."""

    def _apply_sparse_duplicate_indices(self, gradient: Any, table: Any) -> Any:
        return self._apply_sparse(gradient, table)


def build(layers: list[int], table_rows: int, feeds: list[Any], share: float) -> tuple[Any, Any]:
    """Returns the logits, and the gradients with their variables. An id travels once each way."""
    ids, counts, labels = feeds
    table = tf.Variable(tf.random_uniform([table_rows, ROW_WIDTH], -FIRST_SCALE, FIRST_SCALE))
    weights = [(tf.Variable(matrix), tf.Variable(tf.zeros(matrix.shape[1])))
               for matrix in click_log.first_weights(layers)]
    distinct, places = tf.unique(tf.reshape(ids, [-1]))
    with tf.colocate_with(table):
        fetched = tf.gather(table, distinct)
    rows = tf.gather(fetched, places)
    inputs = tf.concat([tf.reshape(rows, [-1, CLICK_IDS * ROW_WIDTH]), counts], 1)
    logits = tf.reshape(tf_sync.forward(weights, inputs), [-1])
    loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits))
    dense = [variable for pair in weights for variable in pair]
    gradients = tf.gradients(loss, [*dense, rows])
    sums = tf.unsorted_segment_sum(gradients.pop(), places, tf.size(distinct))
    sparse = tf.IndexedSlices(sums if share == 1 else sums * share, distinct)
    return logits, [(sparse, table), *zip(gradients, dense)]


def work(arguments: argparse.Namespace, cluster: Any, config: Any) -> None:
    server, device = tf_sync.start_worker(arguments, cluster, config)
    workers, chief, sync = arguments.workers, arguments.rank == 0, arguments.mode == "sync"
    log, replicas = click_log.Log(arguments.log, "train"), None
    with tf.device(tf.train.replica_device_setter(worker_device=device, cluster=cluster)):
        feeds = [tf.placeholder(tf.int32, [None, CLICK_IDS]),
                 tf.placeholder(tf.float32, [None, CLICK_COUNTS]),
                 tf.placeholder(tf.float32, [None])]
        logits, updates = build(arguments.layers, log.bounds[-1], feeds, 1 / workers if sync else 1)
        global_step = tf.train.get_or_create_global_step()
        arrived = tf.Variable(0)
        arrive = arrived.assign_add(1, use_locking=True)
        if sync:
            # Its own mean would divide a row by only the workers that sent it.
            accumulator = tf.SparseConditionalAccumulator
            accumulator.__init__ = partialmethod(accumulator.__init__, reduction_type="SUM")
            replicas = tf.train.SyncReplicasOptimizer(
                tf.train.AdagradOptimizer(ADAGRAD_RATE, FIRST_SQUARES), workers, workers)
            train = replicas.apply_gradients(updates, global_step)
        else:
            optimizer = AdagradOfDistinctRows(ADAGRAD_RATE, FIRST_SQUARES)
            with tf.control_dependencies([optimizer.apply_gradients(updates)]):
                train = global_step.assign_add(1, use_locking=True)

    session = tf_sync.open_session(server, config, replicas, chief)
    if chief and replicas:
        replicas.get_chief_queue_runner().create_threads(session, daemon=True, start=True)
    session.run(arrive)
    while session.run(arrived) < workers:  # Or an asynchronous worker could be timed alone.
        time.sleep(0.01)
    take_step, clock = session.make_callable(train, feeds), training.Clock(arguments.warmup)
    for _, own in log.batches(arguments):
        updates_made = int(take_step(log.ids[own], log.counts[own], log.labels[own]))
        step = updates_made if sync else updates_made / workers
        clock.step_taken(step)
        if step >= arguments.steps:
            break
    if chief:
        auc = click_log.test_auc(arguments.log, session.make_callable(logits, feeds[:2]))
        clock.report({"auc": auc}, {"TensorFlow": tf.__version__})


if __name__ == "__main__":
    tf_sync.run_task(click_log.make_parser("sync", "async").parse_args(), work)
