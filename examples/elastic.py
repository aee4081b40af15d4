"""Trains on through a killed rank: switchsum run -n 4 --keep-going -- python examples/elastic.py

Each rank fits a line to rows of its own. One kills itself half way, and the others shrink.
"""

import argparse
import os
import signal

import numpy as np

import switchsum

STEPS = 200

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--victim", type=int, default=0, help="the rank that dies")
victim = parser.parse_args().victim

group = switchsum.Group.from_env()
first_rank = group.rank
truth = np.linspace(-1, 1, 16)
rows = np.random.default_rng(first_rank).standard_normal((256, truth.size))
weights, step = np.zeros(truth.size), np.array(0)

while step < STEPS:
    if first_rank == victim and step == STEPS // 2:
        os.kill(os.getpid(), signal.SIGKILL)
    gradient = rows.T @ (rows @ weights - rows @ truth) / len(rows)
    try:
        group.all_reduce(gradient, op="avg")
    except switchsum.Error as error:
        if error.kind != "rank_lost":
            raise
        group = group.shrink()
        # Some survivors may have finished the last call, and others not.
        group.broadcast(step)
        group.broadcast(weights)
        continue
    weights -= 0.1 * gradient
    step += 1

if group.rank == 0:
    survivors, worst = list(group.info.former_ranks), np.abs(weights - truth).max()
    print(f"{step} steps, finished by ranks {survivors}; the weights are within {worst:.0e}")
group.close()
