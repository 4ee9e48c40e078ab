"""Local SGD and DiLoCo as a plain PyTorch loop, with a whole model for each island."""

import copy

import torch

from reference import row_loss


def trained(model):
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def split_into_fragments(model, count):
    fragments, sizes = [[] for _ in range(count)], [0] * count
    for name, weight in sorted(trained(model).items(), key=lambda x: (-x[1].numel(), x[0])):
        smallest = sizes.index(min(sizes))
        fragments[smallest].append(name)
        sizes[smallest] += weight.numel()
    return fragments


def compress(changes, form):
    """What each island sends of its change to one tensor, and the sum that arrives."""
    if form == "bf16":
        sent = changes.bfloat16().float()
        return sent, sent.sum(0).bfloat16().float()
    if form == "int8" and changes.any():
        unit = changes.abs().max() / 127
        codes = (changes / unit).round()
        return codes * unit, codes.sum(0) * unit
    return changes, changes.sum(0)


class Islands:
    """Takes the settings of `plait train --no-shuffle --no-pack --lr-schedule constant`."""

    def __init__(self, model, settings, error_feedback=True):
        self.settings = {"sync_fragments": 1, "sync_overlap": 0} | settings
        self.error_feedback = error_feedback
        self.models = [copy.deepcopy(model) for _ in range(settings["islands"])]
        self.inner = [self.adamw(trained(island).values()) for island in self.models]
        self.fragments = split_into_fragments(model, self.settings["sync_fragments"])

        self.outer = trained(copy.deepcopy(model))
        rate, momentum = settings.get("outer_lr", 0.7), settings.get("outer_momentum", 0.9)
        self.nesterov = torch.optim.SGD(self.outer.values(), rate, momentum, nesterov=True)
        self.errors = dict.fromkeys(self.outer, 0)
        self.arrivals = {}  # by step: the outer gradient of each tensor

    def adamw(self, weights):
        decay = self.settings["weight_decay"]
        groups = [{"params": [w], "weight_decay": decay if w.ndim > 1 else 0} for w in weights]
        return torch.optim.AdamW(groups, eps=self.settings["eps"])

    def stacked(self, name):
        return torch.stack([island.get_parameter(name) for island in self.models])

    def train(self, rows):
        """Returns the metrics."""
        size = self.settings["batch"]
        batches = [rows[begin : begin + size] for begin in range(0, len(rows), size)]
        metrics = []
        for step in range(1, self.settings["steps"] + 1):
            metrics.append(self.take_step(step, batches[(step - 1) % len(batches)]))
            with torch.no_grad():
                self.arrive(step)
                self.depart(step)
                self.arrive(step)
        return metrics

    def take_step(self, step, batch):
        rate = self.settings["lr"] * min(1, (step - 1) / self.settings["warmup"])
        parts = torch.arange(len(batch)).tensor_split(len(self.models))
        total, labels, norms = 0, 0, []
        for model, optimizer, part in zip(self.models, self.inner, parts, strict=True):
            losses = [row_loss(model, "causal_lm", batch[row]) for row in part]
            loss, count = sum(loss for loss, _ in losses), sum(count for _, count in losses)
            if count == 0:
                continue
            optimizer.zero_grad()
            (loss / count).backward()
            norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
            total, labels = total + loss.item(), labels + count
        return {"step": step, "loss": total / labels, "grad_norm": max(norms), "lr": rate}

    def depart(self, step):
        every = self.settings["sync_every"]
        for number, names in enumerate(self.fragments, start=1):
            if step in range(number * every // len(self.fragments), step + 1, every):
                gradients = {name: self.outer_gradient(name) for name in names}
                self.arrivals[step + self.settings["sync_overlap"]] = gradients

    def outer_gradient(self, name):
        changes = self.errors[name] + (self.outer[name] - self.stacked(name))
        sent, total = compress(changes, self.settings.get("sync_compress"))
        if self.error_feedback:
            self.errors[name] = changes - sent
        return total / len(self.models)

    def arrive(self, step):
        gradients = self.arrivals.pop(step, {})
        for name, weight in self.outer.items():
            weight.grad = gradients.get(name)
            if name in gradients and self.settings["sync"] == "local-sgd":
                weight -= weight.grad
        if self.settings["sync"] == "diloco":
            self.nesterov.step()

        for name in gradients:
            for model in self.models:
                own = model.get_parameter(name)
                own.lerp_(self.outer[name], 0.5 if self.settings["sync_overlap"] else 1)

    @torch.no_grad()
    def mean(self):
        model = copy.deepcopy(self.models[0])
        for name, weight in trained(model).items():
            weight.copy_(self.stacked(name).mean(0))
        return model
