import json
import os
import pickle

import pytest
import torch
from safetensors.torch import load_file

from plait.errors import InputError
from plait.old_weights import convert_weights


class MakesFolder:
    """Unpickling it runs code."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def converted(folder):
    (folder / "out").mkdir()
    convert_weights(folder, folder / "out")
    shards = json.loads((folder / "out/model.safetensors.index.json").read_text())["weight_map"]
    return {name: load_file(folder / "out" / shard)[name] for name, shard in shards.items()}


@pytest.mark.parametrize("zipped", [True, False])
def test_tied_and_transposed_tensors_keep_their_values(tmp_path, zipped):
    words = torch.arange(15, dtype=torch.bfloat16).view(5, 3)
    tensors = {"words": words, "head": words, "row": words[1], "turned": torch.rand(2, 3).T}
    torch.save(tensors, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    try:
        torch.load(tmp_path / "pytorch_model.bin", weights_only=True)
    except pickle.UnpicklingError:  # newer versions give up the older format
        assert not zipped
        with pytest.raises(InputError, match=r"format from before PyTorch 1\.6"):
            converted(tmp_path)
    else:
        torch.testing.assert_close(converted(tmp_path), tensors, rtol=0, atol=0)


def test_shards(tmp_path):
    tensors = {"a": torch.rand(3), "b": torch.rand(2)}
    index = {"weight_map": {name: f"pytorch_model-{name}.bin" for name in tensors}}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    for name, shard in index["weight_map"].items():
        torch.save({name: tensors[name]}, tmp_path / shard)
    torch.testing.assert_close(converted(tmp_path), tensors, rtol=0, atol=0)

    (tmp_path / "pytorch_model-b.bin").unlink()
    with pytest.raises(InputError, match=r"pytorch_model-b\.bin"):
        convert_weights(tmp_path, tmp_path / "out")


def test_runs_no_code_and_names_a_damaged_file(tmp_path):
    path = tmp_path / "pytorch_model.bin"
    torch.save({"a": torch.rand(3), "b": MakesFolder(tmp_path / "ran")}, path)
    with pytest.raises(InputError, match="could run code"):
        convert_weights(tmp_path, tmp_path)
    assert not (tmp_path / "ran").exists()

    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(InputError, match=r"pytorch_model\.bin is .*damaged"):
        convert_weights(tmp_path, tmp_path)
