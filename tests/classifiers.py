"""A tiny classifier of images, to train with both Plait and transformers."""

import functools

import pictures
from harness import assert_same_steps, train
from reference import assert_same_training, libraries

# The third step has one image, which leaves ranks without any, and the fourth begins an epoch.
STEPS, BATCH, IMAGES, RATE = 4, 7, 15, 0.01
SGD = {
    "steps": STEPS,
    "batch": BATCH,
    "optimizer": "sgd",
    "lr": RATE,
    "lr_schedule": "constant",
    "clip": 0,
    "no_shuffle": True,
}


class Classifier:
    def __init__(self, folders, data, config, processor, **saving):
        self.folders = folders
        self.data, examples = data
        self.model = pictures.write_model(folders.mktemp("model"), config, processor, **saving)
        self.pixels = pictures.pixels_of(self.model, [path for path, _ in examples])
        self.labels = libraries()[0].tensor([label for _, label in examples])
        self.reference = functools.cache(self._reference)

    def _reference(self, replicas=1, micro_batches=1, frozen=None, steady=False, steps=STEPS):
        model = pictures.open_model(self.model).train(not steady)
        if frozen:
            model.get_submodule(frozen).requires_grad_(False).eval()

        def groups(step):
            rows = range(IMAGES)[step % 3 * BATCH :][:BATCH]
            shares = pictures.even_parts(rows, replicas)
            return [part for own in shares for part in pictures.even_parts(own, micro_batches)]

        def loss(rows):
            return model(self.pixels[rows], labels=self.labels[rows]).loss * len(rows), len(rows)

        return pictures.train_reference(model, groups, loss, steps=steps, lr=RATE), model

    def settings(self, **changes):
        return SGD | {"model": self.model, "data": self.data} | changes

    def check(self, reference=None, **changes):
        out = self.folders.mktemp("run")
        expected, trained = reference or self.reference()
        assert_same_steps(train(out, **self.settings(**changes)), expected)
        exported = pictures.open_model(out / "model")
        assert_same_training(exported, trained, pictures.open_model(self.model))
        return out

    def scores(self, model):
        outputs = model.eval()(self.pixels, labels=self.labels)
        return outputs.loss.item(), (outputs.logits.argmax(1) == self.labels).float().mean().item()
