"""A small training job. Each line of input is Python that it runs between two steps; it prints the result."""

import json
import os
import select
import sys
import time

import torch

model = torch.nn.Linear(16, 16)
optimizer = None


def step():
    with torch.profiler.record_function("forward"):
        loss = model(torch.ones(4, 16)).sum()
    loss.backward()
    if optimizer:
        optimizer.step()


def wait_until_traced():
    while not torch.autograd.profiler._is_profiler_enabled:
        time.sleep(0.005)
    time.sleep(0.05)
    step()


def main():
    while True:
        step()
        if select.select([sys.stdin], [], [], 0.005)[0]:
            if not (line := sys.stdin.readline()):
                return
            globals()["result"] = None
            exec(json.loads(line), globals())
            os.write(1, json.dumps(globals()["result"]).encode() + b"\n")


if __name__ == "__main__":
    main()
