"""The flags of `plait train` that an engine takes as keywords."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, cast

from plait.errors import InputError

Words = dict[str, list[str]]


class Settings(TypedDict, total=False):
    """Each is the flag of that name. The planner chooses the layout's that are left out."""

    batch: int
    seq: int
    seed: int
    precision: Literal["fp32", "bf16", "fp16"]
    dropout: float
    sync_batch_norm: bool

    device: Literal["cpu", "cuda"]
    devices: int
    threads: int
    cluster: str
    lazy: bool

    micro_batch: int
    dp: int
    tp: int
    cp: int
    pp: int
    sequence_parallel: bool
    schedule: Literal["naive", "gpipe", "1f1b", "interleaved", "zero-bubble", "auto"]
    order: Sequence[str]
    virtual_stages: int
    stage_layers: Sequence[int]
    replica_rows: Sequence[int]
    tp_shares: Sequence[int]
    zero_shares: Sequence[int]

    memory: str | int
    zero: int
    shard_group: int
    gather: Literal["step", "micro-batch"]
    recompute: Literal["none", "selective", "full"]
    recompute_layers: int
    tile: int
    offload: Literal["none", "cpu", "nvme"]
    offload_depth: Literal["optimizer", "gradients", "weights", "activations"]
    offload_dir: str


_LISTS = {"order", "stage_layers", "replica_rows", "tp_shares", "zero_shares"}


def check_settings(settings: Mapping[str, object]) -> None:
    for name in settings.keys() - Settings.__optional_keys__:
        if name in ("lr", "betas", "eps", "weight_decay", "clip", "moments"):
            raise InputError(f"'{name}' is the optimizer's; pass optimizer=plait.AdamW({name}=...)")
        (nearest,) = difflib.get_close_matches(name, Settings.__optional_keys__, n=1, cutoff=0)
        raise InputError(f"unknown setting '{name}'; did you mean '{nearest}'?")

    if settings.get("cp", 1) not in (1, None) or settings.get("sequence_parallel"):
        raise InputError(
            "an imported model is not split by length; leave out 'cp' and 'sequence_parallel'"
        )


def words_of(settings: Mapping[str, object]) -> Words:
    """As on a command line. None leaves a setting out."""

    def word(value: object) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value)

    return {
        name: list(map(word, value if isinstance(value, list | tuple) else [value]))
        for name, value in settings.items()
        if value is not None
    }


def settings_of(words: Words) -> Settings:
    """The inverse of `words_of`, for a layout. A flag with no words is a switch that is on."""

    def value(word: str) -> Any:
        return int(word) if word.isdigit() else {"true": True, "false": False}.get(word, word)

    settings = {}
    for flag, some in words.items():
        name, values = flag.replace("-", "_"), [value(word) for word in some or ["true"]]
        settings[name] = values if name in _LISTS else values[0]
    return cast(Settings, settings)
