"""A small GAN that learns a ring of eight clusters, with a lazy gradient penalty.

python gan.py                            one device
torchrun --nproc-per-node 2 gan.py       data parallel
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

import plait

CLUSTERS, SPREAD = 8, 0.1
LATENT, WIDTH = 8, 64
PENALTY, PENALTY_EVERY = 0.1, 16

Batch = dict[str, Tensor]


def network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Linear(inputs, WIDTH), nn.LeakyReLU(0.2)),
        *(nn.Linear(WIDTH, WIDTH), nn.LeakyReLU(0.2)),
        nn.Linear(WIDTH, outputs),
    )


class Gan(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.generator = network(LATENT, 2)
        self.critic = network(2, 1)


def critic_loss(gan: Gan, batch: Batch) -> Tensor:
    fake = gan.generator(batch["latent"])
    return softplus(gan.critic(fake)).mean() + softplus(-gan.critic(batch["real"])).mean()


def gradient_penalty(gan: Gan, batch: Batch) -> Tensor:
    """R1 (Mescheder et al., 2018), weighed up for the steps that leave it out."""
    real = batch["real"].detach().requires_grad_()
    (slope,) = torch.autograd.grad(gan.critic(real).sum(), real, create_graph=True)
    return PENALTY / 2 * PENALTY_EVERY * slope.square().sum(dim=1).mean()


def generator_loss(gan: Gan, batch: Batch) -> Tensor:
    return softplus(-gan.critic(gan.generator(batch["latent"]))).mean()


def losses_of(gan: Gan) -> dict[str, plait.Loss]:
    adam = plait.AdamW(lr=2e-3, betas=(0.5, 0.99))
    return {
        "critic": plait.Loss(critic_loss, gan.critic, adam),
        "penalty": plait.Loss(gradient_penalty, gan.critic, adam, every=PENALTY_EVERY),
        "generator": plait.Loss(generator_loss, gan.generator, adam),
    }


def centres() -> Tensor:
    angles = torch.arange(CLUSTERS) * 2 * torch.pi / CLUSTERS
    return 2 * torch.stack([angles.cos(), angles.sin()], dim=1)


def draw_batch(rows: int) -> Batch:
    real = centres()[torch.randint(CLUSTERS, [rows])] + SPREAD * torch.randn(rows, 2)
    return {"real": real, "latent": torch.randn(rows, LATENT)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--out", default="run-gan")
    arguments = parser.parse_args()

    torch.manual_seed(0)  # so that all processes draw the same batches
    torch.set_num_threads(1)  # these networks are too small for more
    gan = Gan()
    engine = plait.parallelize(gan, draw_batch(256), losses=losses_of(gan), tp=1, pp=1, threads=1)
    for step in range(arguments.steps):
        losses = engine.step(draw_batch(256))
        if engine.rank == 0 and step % (20 * PENALTY_EVERY) == 0:
            print(step, *(f"{name} {loss:.3f}" for name, loss in losses.items()))
    engine.save_pretrained(arguments.out)

    gan.load_state_dict(engine.state_dict())
    distances, nearest = torch.cdist(gan.generator(torch.randn(4000, LATENT)), centres()).min(dim=1)
    hits = nearest[distances < 3 * SPREAD]
    covered = (hits.bincount(minlength=CLUSTERS) > 100).sum()
    if engine.rank == 0:
        print(f"{len(hits) / 4000:.0%} of samples are in a cluster; {covered} clusters are covered")


if __name__ == "__main__":
    main()
