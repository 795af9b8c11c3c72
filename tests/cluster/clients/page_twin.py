"""The arithmetic of page_client.py, through libpsd. It takes the same arguments."""

import json
import sys
from pathlib import Path

import numpy as np

import page_client as page
import psd_client


def main(file, task, embeddings):
    data = page.Worker(file, task, embeddings).tables
    sets = {psd_client.Work.TRAIN: "train", psd_client.Work.VALIDATE: "validation",
            psd_client.Work.TEST: "test"}
    first = np.float32(page.first_values(len(data["train"][0])))
    tables = {table.pop("name"): psd_client.Table(**table) for table in embeddings}
    with psd_client.Client(file, task) as client:
        client.declare({"layers.0.weight": first[None, :-1], "layers.0.bias": first[-1:]},
                       len(data["train"]), validation_rows=len(data["validation"]),
                       test_rows=len(data["test"]), metric="rmse", tables=tables)
        for slot in client.slots():
            rows = [data[sets[slot.work]][number] for number in slot.rows]
            values = slot.values.flat.tolist()
            keys = {name: [page.key_of(row, index) for row in rows]
                    for index, name in enumerate(tables)}
            rows = page.with_embeddings(rows, [
                dict(zip(keys[name], client.lookup(name, keys[name]).tolist())) for name in tables])
            loss = page.mean_square(page.errors(values, rows))
            if slot.work != psd_client.Work.TRAIN:
                client.push(loss, loss)
                continue
            for name, table in tables.items():
                client.push_rows(name, keys[name],
                                 np.float32(page.embedding_gradients(values, rows, table.width)))
            slot.gradients.flat[:] = page.gradient(values, rows)
            client.push(loss)
        print(json.dumps(client.result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3]))
