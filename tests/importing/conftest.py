"""Runs an imported graph in the engine, and compares it with PyTorch."""

import copy
import json
import subprocess

import pytest


class Engine:
    """Talks to tests/runtime/tools/step_graph.cpp."""

    def __init__(self, process):
        self.process = process

    def step(self, model, imported, inputs, **layout):
        """The loss, the gradients, and the share of each weight that the fullest rank holds."""
        import torch

        rows = len(next(iter(inputs.values())))
        tally = imported.tally(inputs)

        def micro_batch(indices):
            own = {name: x[indices] if x.shape[:1] == (rows,) else x for name, x in inputs.items()}
            fed = imported.feed(own, tally) | {"noise": 7919 * indices + 1}
            return {
                name: {"shape": x.shape, "values": [], "reals": []}
                | {"reals" if x.is_floating_point() else "values": x.flatten().tolist()}
                for name, x in fed.items()
            }

        tensors = dict(model.named_parameters()) | dict(model.named_buffers()) | imported.constants
        replicas = torch.arange(rows).tensor_split(layout.get("dp", 1))
        parts = [replica.tensor_split(layout.get("micro_batches", 1)) for replica in replicas]
        request = {
            "graph": imported.graph,
            "layout": layout,
            "rows": len(parts[0][0]) * len(replicas),
            "labels": imported.labels(tally),
            "weights": {
                x.name: tensors[x.name].float().flatten().tolist() for x in imported.nodes.state()
            },
            "replicas": [[micro_batch(indices) for indices in replica] for replica in parts],
        }
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise RuntimeError(answer["error"])

        gradients = {name: torch.zeros_like(x) for name, x in model.named_parameters()}
        for name in answer["weights"]:
            before = tensors[name].detach()
            gradients[name] = before - torch.tensor(answer["weights"][name]).view_as(before)
        shares = {name: count / tensors[name].numel() for name, count in answer["held"].items()}
        return answer["loss"], gradients, shares

    def assert_matches(self, model, imported, inputs, expected, tolerance=1e-4, **layout):
        """`expected` is a loss and its gradients. Returns the weights' shares."""
        loss, gradients, shares = self.step(model, imported, inputs, **layout)
        assert loss == pytest.approx(expected[0], rel=tolerance), layout
        for name, wanted in expected[1].items():
            # The engine's gradient is a difference of weights, and is rounded as those are.
            error = (gradients[name] - wanted).abs().max()
            assert error <= 10 * tolerance * wanted.abs().max() + tolerance / 100, (name, layout)
        return shares

    def assert_imports(self, model, call, inputs, *layouts):
        """Imports `call(model, inputs)`, and compares each layout with PyTorch."""
        from plait.importing import import_model

        imported = import_model(model, call, inputs)
        expected = self.after_one_call(model, call, inputs)
        for layout in layouts:
            self.assert_matches(model, imported, inputs, expected, **layout)
        return imported

    def after_one_call(self, model, call, inputs):
        """PyTorch's loss and gradients, of which a running statistic's is its step."""
        trained = copy.deepcopy(model)
        loss, gradients = self.pytorch(trained, call(trained, inputs))
        for name, after in trained.named_buffers():
            if "running" in name:
                gradients[name] = model.get_buffer(name) - after
        return loss, gradients

    @staticmethod
    def pytorch(model, loss):
        import torch

        model.zero_grad()
        loss.backward()
        named = model.named_parameters()
        return loss.item(), {n: torch.zeros_like(x) if x.grad is None else x.grad for n, x in named}


@pytest.fixture(scope="session")
def engine():
    import torch

    torch.set_num_threads(1)
    pipe = subprocess.PIPE
    with subprocess.Popen(["step_graph"], stdin=pipe, stdout=pipe, text=True) as process:
        yield Engine(process)


@pytest.fixture
def seed():
    import torch

    torch.manual_seed(0)
