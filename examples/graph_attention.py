"""PyG's graph attention on Zachary's karate club, trained as it is and then under the patch.

    python examples/graph_attention.py    # needs networkx and torch_geometric

Only the instructor and the president are labelled; the network guesses which of the two each other
member followed. Exits with 1 unless both runs have the same loss at every step.
"""

import argparse
import sys
from typing import Any

import networkx
import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv

import softlight.compat.pyg

STEPS = 60
TOLERANCE = 1e-4  # relative; the two runs round differently, and training carries that along


def karate_club(device: str) -> tuple[Tensor, Tensor]:
    """The edges, in both directions; and each member's side."""
    graph: Any = networkx.karate_club_graph()
    pairs = list(graph.to_directed().edges)
    sides = [int(club == "Officer") for _, club in graph.nodes(data="club")]
    return torch.tensor(pairs, device=device).T.contiguous(), torch.tensor(sides, device=device)


def train(edges: Tensor, sides: Tensor) -> tuple[Tensor, int]:
    """The loss at each step, and how many members the network places rightly in the end."""
    torch.manual_seed(0)
    members, leaders = len(sides), [0, -1]
    layers = nn.ModuleList([GATConv(members, 4, heads=4), GATConv(16, 2)])
    optimiser = torch.optim.Adam(layers.to(sides.device).parameters(), 0.01, weight_decay=0.01)
    losses = []
    for _ in range(STEPS):
        hidden = layers[0](torch.eye(members, device=sides.device), edges)
        logits = layers[1](nn.functional.elu(hidden), edges)
        loss = nn.functional.cross_entropy(logits[leaders], sides[leaders])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        losses.append(loss.detach())
    return torch.stack(losses), int((logits.argmax(1) == sides).sum())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cpu")
    edges, sides = karate_club(parser.parse_args().device)

    theirs, _ = train(edges, sides)
    reached = softlight.compat.pyg.patch()  # the one line
    ours, right = train(edges, sides)

    print(f"the patch reached {len(reached)} modules\n")
    print(f"{'step':>4}{'PyG':>12}{'softlight':>12}")
    for step in (*range(0, STEPS, 10), STEPS - 1):
        print(f"{step:>4}{theirs[step]:>12.6f}{ours[step]:>12.6f}")
    worst = float((ours / theirs - 1).abs().max())
    print(
        f"\n{right} of {len(sides)} members placed rightly; "
        f"the losses differ by {worst:.1e} at most"
    )
    if not worst <= TOLERANCE:
        sys.exit("softlight and PyG disagree")


if __name__ == "__main__":
    main()
