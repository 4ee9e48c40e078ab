"""`plait.parallelize` in two processes that talk through Gloo or NCCL. They run this file."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

import plait
from own_loops import (
    HERE,
    Regressor,
    assert_same_weights,
    gan_example,
    plain_gan_steps,
    plain_steps,
    regress,
    regression_batch,
    squared_error,
)

RANK = int(os.environ.get("RANK", "0"))


def check_layout(per_rank=False, **layout):
    """The processes make different weights, and must all start from the first one's."""
    torch.manual_seed(0)
    expected, batches = Regressor(), [regression_batch(rows) for rows in (5, 5, 3)]
    torch.manual_seed(RANK)
    model = Regressor()

    def own(batch):
        return tuple(part.tensor_split(2)[RANK] for part in batch) if per_rank else batch

    options = {"loss": squared_error, "optimizer": plait.SGD(0.1), **HERE}
    engine = plait.parallelize(model, own(batches[0]), per_rank=per_rank, **options, **layout)
    actual = [(engine.step(own(batch)), engine.grad_norm) for batch in batches[:2]]
    engine.save("checkpoints")
    engine.step(own(batches[0]))
    engine.resume("checkpoints")
    actual.append((engine.step(own(batches[2])), engine.grad_norm))

    optimizer = torch.optim.SGD(expected.parameters(), 0.1)
    figures = plain_steps(expected, batches, optimizer, squared_error)
    torch.testing.assert_close(actual, figures, rtol=1e-4, atol=0)
    held_out = tuple(map(torch.cat, zip(*batches, strict=True)))
    loss = squared_error(expected, held_out).item()
    assert engine.evaluate(own(held_out)) == pytest.approx(loss, rel=1e-4)
    assert_same_weights(engine.state_dict(), expected.state_dict())
    engine.save_pretrained("out")
    assert_same_weights(safetensors.torch.load_file("out/model.safetensors"), expected.state_dict())
    return engine


def check_gan():
    torch.manual_seed(0)
    example = gan_example()
    gan = example.Gan()
    batches = [example.draw_batch(7) for _ in range(17)]
    engine = plait.parallelize(gan, batches[0], losses=example.losses_of(gan), dp=2, **HERE)
    actual = [engine.step(batch) for batch in batches]
    torch.testing.assert_close(actual, plain_gan_steps(gan, batches), rtol=1e-3, atol=0)


def check_sync_batch_norm():
    torch.manual_seed(0)
    model = torch.nn.Sequential(Regressor(), torch.nn.BatchNorm1d(3))
    batch = regression_batch(5)
    expected = squared_error(model, batch).item()
    engine = regress(torch.nn.SyncBatchNorm.convert_sync_batchnorm(model), dp=2)
    assert engine.step(batch) == pytest.approx(expected, rel=1e-4)
    model.load_state_dict(engine.state_dict())
    assert engine.evaluate(batch) == pytest.approx(squared_error(model.eval(), batch).item(), 1e-4)


def check_refusals():
    """What one process gets wrong stops all, and they can go on together."""
    x, y = regression_batch(4)
    optimizer = plait.SGD(0.1)
    options = {"loss": squared_error, "optimizer": optimizer, **HERE, "per_rank": True}
    with pytest.raises(plait.InputError, match="the seed is 0 in one process and 1 in another"):
        plait.parallelize(Regressor(), (x, y), seed=RANK, **options)

    engine = plait.parallelize(Regressor(), (x, y), **options)
    with pytest.raises(plait.InputError, match="is a NoneType"):
        engine.step(x, None if RANK else y)
    with pytest.raises(plait.InputError, match="process 0 have 3 and 4 rows"):
        engine.step(x[: 3 + RANK], y[: 4 - RANK])
    with pytest.raises(plait.InputError, match="the call is 'evaluate' in one process and 'step'"):
        (engine.step if RANK else engine.evaluate)(x, y)
    optimizer.lr = RANK
    with pytest.raises(plait.InputError, match=r"the learning rate is 0\.0 in one process"):
        engine.step(x, y)
    optimizer.lr = 0.1
    engine.step(x, y)
    assert engine.steps == 1

    with pytest.raises(plait.InputError, match="the call is 'save' in one process and 'step'"):
        engine.step(x, y) if RANK else engine.save("alone")
    engine.save("first")
    engine.step(x, y)
    engine.save("second")
    with pytest.raises(plait.InputError, match="the checkpoint's step is 1 in one process and 2"):
        engine.resume("second" if RANK else "first")
    with pytest.raises(plait.InputError, match="the number of steps is 1 in one process and 2"):
        engine.step(x, y)


def check_interrupt():
    """The signal finds one process between steps, and the other waiting for it in the next."""
    torch.manual_seed(0)
    engine, batch = regress(Regressor(), dp=2), regression_batch(5)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which a background job lacks
    with pytest.raises(KeyboardInterrupt):
        if RANK:
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            engine.step(batch)
        time.sleep(3)
        signal.raise_signal(signal.SIGINT)
    engine.save("interrupted")
    assert engine.resume("interrupted") == 0


def run_rank():
    check_refusals()
    check_interrupt()
    check_layout(per_rank=True, dp=2, zero=3)
    check_layout(tp=2)
    engine = check_layout()
    with pytest.raises(plait.InputError, match="different values of '0'"):
        engine.step(torch.full([5, 4], float(RANK)), torch.zeros(5, 3))
    check_gan()
    check_sync_batch_norm()
    Path(f"done-{RANK}").touch()


def test_two_processes_match_a_plain_loop(tmp_path):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]

    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-port {port}".split()
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    variables = os.environ | {
        "PYTHONPATH": path,
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "=lo",
    }
    command = [sys.executable, *launcher, "--master-addr", "127.0.0.1", __file__]
    subprocess.run(command, cwd=tmp_path, env=variables, check=True, timeout=900)
    assert {path.name for path in tmp_path.glob("done-*")} == {"done-0", "done-1"}


if __name__ == "__main__":
    run_rank()
