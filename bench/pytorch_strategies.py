"""PyTorch's own data, sharded, tensor and pipeline parallelism, each as a step of training."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, Replicate, parallel

from pytorch_decoder import Decoder, next_token_loss
from workload import CLIP, Workload


@dataclass(frozen=True)
class Strategy:
    # DTensors and plain tensors cannot meet in one call of the fused optimizer.
    parameter_groups: list[list[nn.Parameter]]

    # From the tokens of all ranks, leaves clipped gradients and gives this rank's part of the loss.
    gradients: Callable[[torch.Tensor], torch.Tensor]


def autocast(work: Workload) -> torch.autocast:
    return torch.autocast(work.device, torch.bfloat16, enabled=work.precision == "bf16")


def local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


@torch.no_grad()
def clip(weights: Iterable[nn.Parameter], is_copy: Callable[[nn.Parameter], bool]) -> None:
    """Clips by the norm over all ranks, in which a weight that every rank holds counts once."""
    weights = list(weights)
    counted = [weight for weight in weights if distributed.get_rank() == 0 or not is_copy(weight)]
    squares = nn.utils.get_total_norm([local(weight.grad) for weight in counted]).square()
    distributed.all_reduce(squares)
    scale = (CLIP / (squares.sqrt() + 1e-6)).clamp(max=1)
    torch._foreach_mul_([local(weight.grad) for weight in weights], scale)


def model_at_best_settings(settings: dict[str, Any], auto_class: str, device: str) -> nn.Module:
    import transformers  # only here, so that it adds nothing to the other rows' memory

    config = transformers.AutoConfig.for_model(**settings, use_cache=False)
    if config.model_type == "gpt2":
        # The same activation as gelu_new, in one kernel where that takes eight.
        config.activation_function = "gelu_pytorch_tanh"
    with torch.device(device):
        return getattr(transformers, f"AutoModelFor{auto_class}").from_config(config).train()


def transformers_model(work: Workload) -> nn.Module:
    return model_at_best_settings(work.config(), "CausalLM", work.device)


def own_rows(work: Workload, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
    own = tokens.chunk(work.ranks)[distributed.get_rank()]
    return {"input_ids": own, "labels": own}


def replicas(work: Workload, model: nn.Module) -> Strategy:
    def gradients(tokens: torch.Tensor) -> torch.Tensor:
        with autocast(work):
            loss = model(**own_rows(work, tokens)).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), CLIP, foreach=True)
        return loss.detach() / work.ranks

    return Strategy([list(model.parameters())], gradients)


def data_parallel(work: Workload, compiled: bool, mode: str = "default") -> Strategy:
    model = transformers_model(work)
    if work.ranks > 1:  # alone, DDP would only copy gradients and cut the compiled graph
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    return replicas(work, torch.compile(model, mode=mode) if compiled else model)


def fully_sharded(work: Workload, compiled: bool) -> Strategy:
    model = transformers_model(work)
    dtype = torch.bfloat16 if work.precision == "bf16" else None
    options = {
        "mesh": init_device_mesh(work.device, (work.ranks,)),
        "mp_policy": MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=torch.float32),
    }
    for block in model.transformer.h if work.family == "gpt2" else model.model.layers:
        if compiled:
            block.compile()
        fully_shard(block, **options)
    return replicas(work, fully_shard(model, **options))


def tensor_parallel(work: Workload, compiled: bool) -> Strategy:
    model = Decoder(work).to(work.device)
    plan = {
        "words": parallel.RowwiseParallel(input_layouts=Replicate()),
        "blocks.*.up": parallel.ColwiseParallel(),
        "blocks.*.down": parallel.RowwiseParallel(),
        "head": parallel.ColwiseParallel(use_local_output=False),
    }
    kv_heads = work.heads if work.family == "gpt2" else work.kv_heads
    if kv_heads % work.ranks == 0:  # the API makes only equal parts
        plan["blocks.*.qkv"] = parallel.ColwiseParallel()
        plan["blocks.*.merge"] = parallel.RowwiseParallel()
    parallel.parallelize_module(model, init_device_mesh(work.device, (work.ranks,)), plan)
    model.head.weight = model.words.weight  # splitting has untied them
    if compiled:
        for block in model.blocks:
            block.compile()

    def is_copy(weight: nn.Parameter) -> bool:
        return not (isinstance(weight, DTensor) and weight.placements[0].is_shard())

    def gradients(tokens: torch.Tensor) -> torch.Tensor:
        with autocast(work):
            logits = model(tokens)
        with parallel.loss_parallel():
            loss = next_token_loss(logits, tokens)
            del logits
            loss.backward()
        clip(model.parameters(), is_copy)
        return local(loss.detach()) / work.ranks

    split = [weight for weight in model.parameters() if isinstance(weight, DTensor)]
    plain = [weight for weight in model.parameters() if not isinstance(weight, DTensor)]
    return Strategy([split, plain], gradients)


def pipeline_parallel(work: Workload, compiled: bool) -> Strategy:
    """Two stages of about equal FLOPs, the head's included, under 1F1B."""
    rank = distributed.get_rank()
    model = Decoder(work)
    tied = model.words.weight
    cut = min(round((work.layers + work.head_flops() / work.block_flops()) / 2), work.layers - 1)
    if rank == 0:
        model.blocks, model.norm, model.head = model.blocks[:cut], None, None
    else:
        model.blocks, model.words, model.positions = model.blocks[cut:], None, None
    model.to(work.device)

    # The schedule runs the backward passes too, and autocast must not cover them.
    model.forward = autocast(work)(model.forward)
    if compiled:
        model.compile()

    micro_batches = work.batch // work.pipeline_micro_batch
    stage = PipelineStage(model, rank, work.ranks, tied.device)
    loss_function = torch.compile(next_token_loss) if compiled else next_token_loss
    schedule = Schedule1F1B(stage, micro_batches, loss_function)

    def gradients(tokens: torch.Tensor) -> torch.Tensor:
        losses = [torch.zeros((), device=work.device)]
        if rank == 0:
            schedule.step(tokens)
        else:
            schedule.step(target=tokens, losses=losses, return_outputs=False)
        distributed.all_reduce(tied.grad)
        clip(model.parameters(), lambda weight: weight is tied)
        return torch.stack(losses).detach().mean()

    return Strategy([list(model.parameters())], gradients)


BY_NAME = {
    "dp": data_parallel,
    "zero1": data_parallel,  # with another optimizer
    "tp": tensor_parallel,
    "pp": pipeline_parallel,
    "zero": fully_sharded,
}
