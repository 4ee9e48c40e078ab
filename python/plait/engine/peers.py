"""The other processes of a torch.distributed job."""

import atexit
import contextlib
import datetime
import os
import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, ProcessGroupGloo, TCPStore

import _plait
from plait.engine.batches import Inputs
from plait.engine.signals import HeldSignals, held_signals
from plait.errors import InputError

T = TypeVar("T")

# As long as torch.distributed waits for a rank.
_TIMEOUT = datetime.timedelta(minutes=30)


class Peers:
    """A process alone, whose ranks are its threads."""

    rank = 0

    def membership(self) -> _plait.Membership | None:
        return None

    def gather(self, own: T) -> list[T]:
        """Every process's value. It waits for all."""
        return [own]

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        pass

    def checksums(self, inputs: Inputs) -> dict[str, int]:
        """For `require_same`. A process alone needs none."""
        return {}

    def on_each(self, action: Callable[[], T]) -> list[T]:
        """Runs an action in every process. All get all results, or else the first error."""
        own = _outcome_of(action)
        return _results(own, self.gather(own))

    @contextlib.contextmanager
    def at_call(self, call: str, action: Callable[[], Any] = lambda: None) -> Iterator[list[Any]]:
        """Refuses unless all processes are at this call, and gives `on_each` of the action.

        Signals wait until the call is over, so no process leaves it half done.
        """
        own = _outcome_of(action)
        with held_signals() as held:
            yield _results(own, self._meet(call, own, held))

    def on_first(self, action: Callable[[], T]) -> T:
        """Runs an action in the first process. All get its result, or its error."""
        return cast(T, self.on_each(action if self.rank == 0 else lambda: None)[0])

    def _meet(self, call: str, own: object, held: HeldSignals) -> Sequence[Any]:
        while True:
            calls, outcomes = zip(*self.gather((call, own)), strict=True)

            # A signal may have taken one process out of its loop, while another was waiting here.
            if len(set(calls)) == 1 or not any(self.gather(bool(held.waiting))):
                agreed("the call", calls)
                return outcomes
            held.release()
            held.hold()


class _Job(Peers):
    """A process that is one rank."""

    def __init__(self) -> None:
        self.rank = dist.get_rank()
        self._ranks = dist.get_world_size()
        self._group: Any = dist.new_group(backend="gloo")

        store: Any = dist.distributed_c10d._get_default_store()
        while isinstance(store, PrefixStore):
            store = store.underlying_store
        if not isinstance(store, TCPStore):
            raise InputError(
                f"the process group meets in a {type(store).__name__}, and Plait needs a TCPStore; "
                "use torchrun, or an init_method of env:// or tcp://"
            )
        self._address = store.host, store.port

    def membership(self) -> _plait.Membership:
        # The store may outlive a job, and serve several engines.
        prefix = "plait-" + self.gather(uuid.uuid4().hex)[0]
        host, port = self._address
        formed: Counter[str] = Counter()

        def open_gloo(ranks: list[int], member: int) -> object:
            name = f"{prefix}/gloo {ranks}"
            formed[name] += 1
            store = TCPStore(host, port, timeout=_TIMEOUT)
            own = PrefixStore(f"{name} {formed[name]}", store)
            return ProcessGroupGloo(own, member, len(ranks), _TIMEOUT)

        seconds = _TIMEOUT.total_seconds()
        return _plait.Membership(
            self.rank, self._ranks, _own_gpu(), host, port, prefix, seconds, open_gloo
        )

    def gather(self, own: T) -> list[T]:
        values = [own] * self._ranks
        dist.all_gather_object(values, own, group=self._group)
        return values

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            copy = tensor.detach().cpu().contiguous()
            dist.broadcast(_bytes_of(copy), src=0, group=self._group)
            if copy.data_ptr() != tensor.data_ptr():
                tensor.detach().copy_(copy)

    def checksums(self, inputs: Inputs) -> dict[str, int]:
        return {
            name: zlib.crc32(_bytes_of(own).numpy().data, zlib.crc32(str(own.shape).encode()))
            for name, own in inputs.items()
        }


def _outcome_of(action: Callable[[], T]) -> T | Exception:
    try:
        return action()
    except Exception as error:
        return error


def _results(own: T | Exception, outcomes: Sequence[T | Exception]) -> list[T]:
    for outcome in (own, *outcomes):
        if isinstance(outcome, Exception):
            raise outcome
    return cast(list[T], list(outcomes))


def require_same(checksums: Sequence[dict[str, int]]) -> None:
    """Of each process's batch."""
    for name, first in checksums[0].items():
        if any(other.get(name) != first for other in checksums):
            raise InputError(
                f"the processes have different values of '{name}'; give each the whole batch, "
                "from the same seed, or pass per_rank=True if each has rows of its own"
            )


def agreed(what: str, values: Sequence[T]) -> T:
    """The value that every process has given."""
    if other := next((repr(value) for value in values if repr(value) != repr(values[0])), None):
        raise InputError(
            f"{what} is {values[0]!r} in one process and {other} in another; give all the same"
        )
    return values[0]


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.contiguous().view(-1).view(torch.uint8)


def _own_gpu() -> int:
    if "LOCAL_RANK" in os.environ and torch.cuda.device_count() > 1:
        return int(os.environ["LOCAL_RANK"])
    return torch.cuda.current_device() if torch.cuda.is_available() else 0


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def find_peers() -> Peers:
    """Under torchrun, this starts the default process group if the program has not."""
    if not dist.is_initialized() and {"RANK", "WORLD_SIZE"} <= os.environ.keys():
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(_leave)
    if dist.is_initialized():
        return _Job()

    if {os.getenv(name, "1") for name in ("OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")} != {"1"}:
        raise InputError(
            "mpirun or srun has started several processes, which are in no process group; use "
            "torchrun, or call torch.distributed.init_process_group first"
        )
    return Peers()
