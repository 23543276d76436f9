"""Graph attention on Zachary's karate club, trained with PyG's softmax and then with softlight's.

    python examples/graph_attention.py    # needs networkx and torch_geometric

Only the instructor and the president are labelled; the network guesses which of the two each other
member followed. Exits with 1 unless both runs have the same loss at every step.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import networkx
import torch
from torch import Tensor, nn
from torch_geometric.utils import softmax as pyg_softmax

import softlight as sl

STEPS = 60
TOLERANCE = 1e-4  # relative; the two runs round differently, and training carries that along

# Turns a score for each edge and head into weights that sum to 1 over the edges into each node.
Normalise = Callable[[Tensor], Tensor]


class Attention(nn.Module):
    def __init__(self, inputs: int, outputs: int, heads: int) -> None:
        super().__init__()
        self.project = nn.Linear(inputs, heads * outputs, bias=False)
        self.judge = nn.Parameter(torch.randn(2, heads, outputs) / outputs**0.5)

    def forward(self, features: Tensor, edges: Tensor, normalise: Normalise) -> Tensor:
        source, target = edges
        messages = self.project(features).unflatten(1, self.judge.shape[1:])
        as_source, as_target = (messages * self.judge[:, None]).sum(-1)
        weights = normalise(nn.functional.leaky_relu(as_source[source] + as_target[target], 0.2))
        weighted = weights[..., None] * messages[source]
        return torch.zeros_like(messages).index_add(0, target, weighted).flatten(1)


def karate_club(device: str) -> tuple[Tensor, Tensor]:
    """The edges, in both directions and with a loop at each member; and each member's side."""
    graph: Any = networkx.karate_club_graph()
    pairs = [*graph.to_directed().edges, *((member, member) for member in graph)]
    sides = [int(club == "Officer") for _, club in graph.nodes(data="club")]
    return torch.tensor(pairs, device=device).T.contiguous(), torch.tensor(sides, device=device)


def train(edges: Tensor, sides: Tensor, normalise: Normalise) -> tuple[Tensor, int]:
    """The loss at each step, and how many members the network places rightly in the end."""
    torch.manual_seed(0)
    members, leaders = len(sides), [0, -1]
    layers = nn.ModuleList([Attention(members, 4, heads=4), Attention(16, 2, heads=1)])
    optimiser = torch.optim.Adam(layers.to(sides.device).parameters(), 0.01, weight_decay=0.01)
    losses = []
    for _ in range(STEPS):
        hidden = layers[0](torch.eye(members, device=sides.device), edges, normalise)
        logits = layers[1](nn.functional.elu(hidden), edges, normalise)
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
    members = len(sides)

    theirs, _ = train(edges, sides, lambda scores: pyg_softmax(scores, edges[1], None, members))
    by_target = sl.PreparedIndex(edges[1], members)  # grouped once, for every layer and step
    ours, right = train(edges, sides, lambda scores: sl.segment_softmax(scores, index=by_target))

    print(f"{'step':>4}{'PyG':>12}{'softlight':>12}")
    for step in (*range(0, STEPS, 10), STEPS - 1):
        print(f"{step:>4}{theirs[step]:>12.6f}{ours[step]:>12.6f}")
    worst = float((ours / theirs - 1).abs().max())
    print(
        f"\n{right} of {members} members placed rightly; the losses differ by {worst:.1e} at most"
    )
    if not worst <= TOLERANCE:
        sys.exit("softlight and PyG disagree")


if __name__ == "__main__":
    main()
