"""Every case, in the order in which they run."""

from bench.cases import (adapter, csv, faults, hosts, loader, main, network, rows, scale, sparse,
                         tiny, torch, wide)

CASES = {module.CASE.name: module.CASE for module in (
    main, wide, tiny, hosts, network, faults, scale, csv, torch, adapter, loader, sparse, rows)}
