"""A worker written from psd-protocol(7) alone: linear regression in plain Python.

    page_client.py CLUSTER_FILE TASK [EMBEDDING_TABLES]

The cluster file is JSON, with an address_dir; the tables are CSV with the label last. The worker
adds the rows that it trained on to the shared variable `rows`, and prints the job's result.
EMBEDDING_TABLES is the declaration's list of them: a feature then picks a row from each, whose
values are further weights.
It shares no code with psd, so that it fails when the page and the wire part.
"""

import array
import itertools
import json
import random
import select
import socket
import struct
import sys
import time
from pathlib import Path

import msgpack

WORD = 2**32
REDIAL_SECONDS = 0.02
MESSAGE_BYTES = 262144


def philox(counter, key):
    """Philox4x32-10."""
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        first, second = divmod(0xD2511F53 * a, WORD), divmod(0xCD9E8D57 * c, WORD)
        a, b, c, d = second[0] ^ b ^ low, second[1], first[0] ^ d ^ high, first[1]
        low, high = (low + 0x9E3779B9) % WORD, (high + 0xBB67AE85) % WORD
    return [a, b, c, d]


def shuffled(positions, count, seed, epoch):
    """The rows that these positions stand for."""
    keys = [word for block in (0, 1) for word in philox(
        (epoch % WORD, epoch // WORD, 0, block), (seed % WORD, seed // WORD))]
    bits = next(bits for bits in itertools.count(2) if 4**bits >= count)

    def permute(position):
        left, right = divmod(position, 2**bits)
        for key in keys:
            x = (right ^ key) * 0x9E3779B1 % WORD
            x = (x ^ x >> 15) * 0x85EBCA77 % WORD
            left, right = right, (left + (x ^ x >> 16)) % 2**bits
        position = left * 2**bits + right
        return position if position < count else permute(position)

    return [permute(position) for position in positions]


def first_values(count):
    return [(index % 7 - 3) / 16 for index in range(count)]


def errors(values, rows):
    return [sum(w * x for w, x in zip(values, [*row[:-1], 1])) - row[-1] for row in rows]


def mean_square(numbers):
    return sum(number * number for number in numbers) / len(numbers)


def gradient(values, rows):
    terms = [[2 * error * x for x in [*row[:-1], 1]]
             for error, row in zip(errors(values, rows), rows)]
    return [sum(column) / len(rows) for column in zip(*terms)]


def key_of(row, table):
    """Those of the first table repeat often, and those of the second seldom."""
    return round(row[table] * 4 * 250**table) * (2**40 + 1)


def with_embeddings(rows, found):
    """Takes from each label what the row's embeddings explain. `found` has a dict a table."""
    return [[*row[:-1], row[-1] - sum(
        w * x for table, embeddings in enumerate(found)
        for w, x in zip(embeddings[key_of(row, table)], itertools.cycle(row[:-1])))]
        for row in rows]


def embedding_gradients(values, rows, width):
    return [[2 * error * x / len(rows) for x in itertools.islice(itertools.cycle(row[:-1]), width)]
            for error, row in zip(errors(values, rows), rows)]


def shard_of(key, shards):
    x = key % WORD**2
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % WORD**2
    x = (x ^ x >> 27) * 0x94D049BB133111EB % WORD**2
    return ((x ^ x >> 31) >> 32) * shards >> 32


def pack(code, numbers):
    return struct.pack(f"<{len(numbers)}{code}", *numbers)


class Link:
    def __init__(self, address):
        host, _, port = address.strip().rpartition(":")
        self.socket = socket.create_connection((host.strip("[]"), int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.unpacker = msgpack.Unpacker()
        self.header = None

    def fileno(self):
        return self.socket.fileno()

    def send(self, message_type, payload=b"", **fields):
        header = msgpack.packb({"type": message_type, "size": len(payload), **fields})
        self.socket.sendall(header + (msgpack.packb(payload) if payload else b""))

    def read(self):
        data = self.socket.recv(65536)
        if not data:
            raise ConnectionError("psd hung up")
        self.unpacker.feed(data)

    def take(self):
        """The next whole message that has been read, or None. Answers pings and errors."""
        for value in self.unpacker:
            if self.header is None and value.get("size"):
                self.header = value
                continue
            message = {**self.header, "payload": value} if self.header else value
            self.header = None
            if message["type"] == "ping":
                self.send("pong", id=message["id"])
            elif message["type"] != "error":
                return message
            elif message["status"] == 0:
                raise ConnectionError(message["text"])
            else:
                print(message["text"], file=sys.stderr)
                sys.exit(message["status"])
        return None

    def expect(self, message_type):
        while True:
            while message := self.take():
                if message["type"] == message_type:
                    return message
            self.read()


class Worker:
    def __init__(self, file, task, embeddings):
        self.folder, self.config, self.task = file.parent, json.loads(file.read_text()), task
        self.instance = random.randrange(1, 2**63)
        self.tables = {kind: self.load(path) for kind, path in self.config["data"].items()
                       if kind in ("train", "validation", "test")}
        self.count = len(self.tables["train"][0])
        self.trained, self.rows_trained = False, 0
        self.embeddings, self.ids = embeddings, itertools.count(1)
        self.links, self.ranges, self.assignments, self.outcome = [], {}, [], None
        self.pull, self.values, self.lookup = None, {}, None

    def load(self, path):
        lines = (self.folder / path).read_text().splitlines()[1:]
        return [[float(cell) for cell in line.split(",")] for line in lines]

    def dial(self, shard, role, **fields):
        link = Link((self.folder / self.config["cluster"]["address_dir"] / f"ps-{shard}")
                    .read_text())
        link.send("hello", magic="psd", version=1, job=self.config["job"], role=role,
                  task=self.task, shard=shard, instance=self.instance, **fields)
        return link

    def declaration(self):
        return json.dumps({
            "variables": [{"name": "layers.0.weight", "shape": [1, self.count - 1]},
                          {"name": "layers.0.bias", "shape": [1]}],
            "rows": {kind: len(rows) for kind, rows in self.tables.items()},
            "metric": "rmse", **({"tables": self.embeddings} if self.embeddings else {})}).encode()

    def run(self):
        while not self.outcome:
            self.links, self.ranges, self.assignments, self.pull = [], {}, [], None
            self.lookup = None
            try:
                self.links.append(self.dial(0, "worker", trained=self.trained))
                self.work()
            except OSError:
                for link in self.links:
                    link.socket.close()
                time.sleep(REDIAL_SECONDS)
        control = self.dial(0, "control")
        control.expect("accept")
        control.send("request", struct.pack("<d", self.rows_trained), id=1, op="add", name="rows")
        added = control.expect("reply")
        control.send("request", id=2, op="done", task=self.task)
        done = control.expect("reply")
        print(self.outcome["payload"].decode().strip())
        return self.outcome["status"] or added["status"] or done["status"]

    def work(self):
        while True:
            for link in select.select(self.links, [], [])[0]:
                link.read()
                while message := link.take():
                    if message["type"] == "outcome":
                        self.outcome = message
                        return
                    self.handle(link, message)
            while self.assignments and self.serve(min(self.assignments, key=lambda a: a["step"])):
                pass

    def handle(self, link, message):
        if message["type"] == "accept":
            link.send("declare", self.declaration(), text="page_client")
        elif message["type"] == "welcome":
            self.welcome(link, message)
        elif message["type"] == "assign":
            self.assignments.append(message)
            self.trained |= message["kind"] != "init"
        elif message["type"] in ("values", "gone") and self.pull \
                and message["id"] == self.pull["id"]:
            if message["type"] == "gone":
                self.pull["gone"] = True
            else:
                payload = message.get("payload", b"")
                numbers = (number for number, in struct.iter_unpack("<f", payload))
                self.values.update(enumerate(numbers, message["offset"]))
                self.pull["steps"].append(message["step"])
                self.pull["silent"].discard(link)
        elif message["type"] in ("found", "gone") and self.lookup \
                and message["id"] in self.lookup["awaited"]:
            keys = self.lookup["awaited"].pop(message["id"])
            if message["type"] == "gone":
                self.lookup["gone"] = True
            else:
                width = self.embeddings[message["table"]]["width"]
                self.lookup["found"][message["table"]].update(
                    zip(keys, struct.iter_unpack(f"<{width}f", message["payload"]), strict=True))

    def welcome(self, link, message):
        shards = len(self.config["cluster"]["ps"])
        self.ranges[link] = message
        if link is self.links[0]:
            for shard in range(1, shards):
                self.links.append(self.dial(shard, "worker", generation=message["generation"]))
        if len(self.ranges) == shards:
            self.links[0].send("ready")

    def holders(self):
        return [(link, held) for link, held in self.ranges.items()
                if held["count"] or self.embeddings]

    def pieces(self, table, keys):
        """Divides distinct keys into messages, and gives each one's link."""
        most = MESSAGE_BYTES // (8 + 4 * self.embeddings[table]["width"])
        for shard, link in enumerate(self.links):
            own = [key for key in keys if shard_of(key, len(self.links)) == shard]
            for first in range(0, len(own), most):
                yield link, own[first:first + most]

    def serve(self, slot):
        """Takes the assignment a stage further, and says whether there is more to do at once."""
        wanted = {"step": slot["base"], "view": slot["view"]}
        is_looked_up = self.lookup and self.lookup["slot"] is slot
        if slot["kind"] == "init":
            self.push(slot, first_values(self.count))
        elif not self.pull or self.pull["wanted"] != wanted:
            self.pull = {"id": next(self.ids), "wanted": wanted, "gone": False, "steps": [],
                         "silent": {link for link, _ in self.holders()}}
            self.values = {}
            for link, _ in self.holders():
                link.send("pull", id=self.pull["id"], **wanted)
            return False
        elif self.pull["gone"] or (is_looked_up and self.lookup["gone"]):
            self.links[0].send("skip", kind=slot["kind"], step=slot["step"], slot=slot["slot"])
        elif len(self.values) < self.count or self.pull["silent"]:
            return False
        elif not is_looked_up:
            self.look_up(slot)
            return True
        elif self.lookup["awaited"]:
            return False
        else:
            self.compute(slot, [self.values[index] for index in range(self.count)])
        self.assignments.remove(slot)
        return True

    def rows_of(self, slot):
        table, train = self.tables[slot["kind"]], self.config["train"]
        numbers = range(slot["first"], slot["first"] + slot["rows"])
        if slot["kind"] == "train" and train.get("shuffle", True):
            numbers = shuffled(numbers, len(table), train.get("seed", 1), slot["epoch"])
        return [table[number] for number in numbers]

    def look_up(self, slot):
        self.lookup = {"slot": slot, "gone": False, "awaited": {},
                       "found": [{} for _ in self.embeddings]}
        for table in range(len(self.embeddings)):
            distinct = {key_of(row, table) for row in self.rows_of(slot)}
            for link, keys in self.pieces(table, distinct):
                self.lookup["awaited"][number := next(self.ids)] = keys
                link.send("lookup", pack("q", keys), id=number, table=table, step=slot["step"],
                          kind=slot["kind"], view=slot["view"])

    def push_rows(self, slot, table, values, rows):
        width, sums = self.embeddings[table]["width"], {}
        for row, addend in zip(rows, embedding_gradients(values, rows, width)):
            total = sums.setdefault(key_of(row, table), array.array("f", [0] * width))
            for index, number in enumerate(array.array("f", addend)):
                total[index] += number
        for link, keys in self.pieces(table, sums):
            link.send("rows", pack("q", keys) + b"".join(pack("f", sums[key]) for key in keys),
                      step=slot["step"], slot=slot["slot"], table=table)

    def compute(self, slot, values):
        rows = with_embeddings(self.rows_of(slot), self.lookup["found"])
        loss = mean_square(errors(values, rows))
        if slot["kind"] == "train":
            for table in range(len(self.embeddings)):
                self.push_rows(slot, table, values, rows)
            self.push(slot, gradient(values, rows), loss=loss, base=min(self.pull["steps"]))
            self.rows_trained += len(rows)
        else:
            self.links[0].send("score", kind=slot["kind"], step=slot["step"], slot=slot["slot"],
                               loss=loss, metric=loss)

    def push(self, slot, numbers, **fields):
        for link, held in self.holders():
            end = held["first"] + held["count"]
            for offset in reversed(range(held["first"], end, held["chunk"]) or [end]):
                chunk = numbers[offset:min(offset + held["chunk"], end)]
                link.send("push", pack("f", chunk), step=slot["step"], slot=slot["slot"],
                          offset=offset, **fields)


if __name__ == "__main__":
    file, task, embeddings, *_ = *sys.argv[1:], "[]"
    sys.exit(Worker(Path(file), int(task), json.loads(embeddings)).run())
