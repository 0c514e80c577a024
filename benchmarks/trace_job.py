"""The job that benchmarks.trace traces. It prints each step's end and CPU time, on a GPU if there is one."""

import sys
import time

import torch


def build(kind, device):
    if kind == "dense":  # tiny operators, so that a trace holds as many events as it can
        layers = [torch.nn.Linear(32, 32) for _ in range(16)]
        return torch.nn.Sequential(*layers).to(device), torch.randn(8, 32, device=device)
    layer = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 2).to(device), torch.randn(16, 64, 128, device=device)


def main(kind):
    model, batch = build(kind, "cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.Adam(model.parameters(), 1e-5)
    clock = time.perf_counter if batch.is_cuda else time.thread_time
    while True:
        began = clock()
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()
        print(time.time(), clock() - began, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
