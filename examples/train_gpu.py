"""A plain PyTorch loop that learns through a reservoir and a network of oscillators.

The task is to tell the direction in which a noisy trace is tilted. A reservoir reads the trace, its
mean state starts a ring of Lorenz oscillators, and a head reads their trajectories. Gradients reach
the head, the coupling strength, and the reservoir's input weights and leak rates. It uses CUDA if
there is a card.
"""

import argparse

import torch
from torch import Tensor, nn

from rctorch import OscillatorNetwork, Reservoir, systems


class TiltClassifier(nn.Module):
    def __init__(self, n_units: int = 32, n_nodes: int = 8) -> None:
        super().__init__()
        self.reservoir = Reservoir(1, n_units, trainable=["input_weights", "leak_rate"])
        self.to_starts = nn.Sequential(nn.Linear(n_units, 3 * n_nodes), nn.Unflatten(1, (-1, 3)))
        ring = torch.eye(n_nodes).roll(1, 0) + torch.eye(n_nodes).roll(-1, 0)
        self.network = OscillatorNetwork(ring, coupling=1.0, trainable=["coupling"])
        self.head = nn.Linear(2 * n_nodes, 2)

    def forward(self, traces: Tensor) -> Tensor:
        starts = self.to_starts(self.reservoir(traces).mean(dim=1))
        x = self.network(starts, n_steps=10)[..., 0]
        return self.head(torch.cat([x.mean(dim=0), x.std(dim=0)], dim=1))


def tilted_traces(n_each: int, seed: int, device: str) -> tuple[Tensor, Tensor]:
    """Traces ``(2 n_each, 50, 1)`` of wells tilted either way, and which way."""
    wells = [
        torch.from_numpy(systems.double_well(2000, n_each, random_state=seed + i, tilt=tilt))
        for i, tilt in enumerate([-0.25, 0.25])
    ]
    traces = torch.cat(wells)[:, ::40].to(device, torch.float32)
    return traces, torch.arange(2, device=device).repeat_interleave(n_each)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    torch.manual_seed(0)
    traces, labels = tilted_traces(256, 0, options.device)
    unseen, unseen_labels = tilted_traces(256, 2, options.device)
    model = TiltClassifier().to(options.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for epoch in range(1, options.epochs + 1):
        for batch in torch.randperm(len(traces), device=options.device).split(128):
            loss = nn.functional.cross_entropy(model(traces[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            accuracy = (model(unseen).argmax(dim=1) == unseen_labels).float().mean()
        print(
            f"epoch {epoch:2}  loss {loss.item():.3f}  "
            f"coupling {model.network.coupling.item():.3f}  unseen accuracy {accuracy:.1%}"
        )


if __name__ == "__main__":
    main()
