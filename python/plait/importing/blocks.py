"""Cuts the ops into blocks, between which a pipeline may cut: embeddings, layers and the head."""

from plait.importing.program import Op, before_views


def _listed(path: str, depth: int) -> str | None:
    """The module's ancestor that is a list's item, such as "layers.3", within `depth` others."""
    parts = path.split(".")
    ends = [i + 1 for i, part in enumerate(parts) if part.isdigit()]
    return ".".join(parts[: ends[min(depth, len(ends) - 1)]]) if ends else None


def _layers(ops: list[Op]) -> list[str | None]:
    """The layer of each op. They are the items of lists if those have most of the weights."""
    weights = {
        op: sum(
            x.source.tensor.numel()
            for x in map(before_views, op.inputs)
            if x.weighted and x.source and x.source.tensor is not None
        )
        for op in ops
        if op.name not in ("reshape", "permute", "embedding", "head_loss")
    }
    for depth in range(3):
        layers = {op: _listed(op.origin.module, depth) for op in ops}
        held = [(layers[op], count) for op, count in weights.items() if count and layers[op]]
        names = {name for name, _ in held}
        if len(names) > 1 and 3 * sum(count for _, count in held) >= sum(weights.values()):
            return [name if name in names else None for name in layers.values()]

    # Otherwise every module with weights is one, with the ops that follow it.
    return [op.origin.module if weights.get(op) else None for op in ops]


def blocks_of(ops: list[Op]) -> dict[Op, int]:
    """The numbers ascend, but may have gaps. The last op has a block of its own at least."""
    layers = _layers(ops)
    last = max(
        (i for i, layer in enumerate(layers[:-1]) if layer is not None), default=len(ops) - 2
    )
    blocks = {}
    block, current = 0, None
    for i, (op, layer) in enumerate(zip(ops, layers, strict=True)):
        if i == last + 1 or (i <= last and layer not in (None, current)):
            block, current = block + 1, layer
        blocks[op] = block
    return blocks
