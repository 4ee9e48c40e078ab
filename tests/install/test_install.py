"""What `cmake --install` takes from the build tree, used from outside the checkout."""

import math
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import mpirun, read_metrics, tiny_config, write_config, write_tokenizer

ROOT = Path(__file__).parents[2]
BUILD = Path(shutil.which("plait")).parents[1]


def run(*command, check=True, cwd=None, **variables):
    """Without the checkout's Python path."""
    usual = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=usual | variables, capture_output=True, text=True)
    assert result.returncode == 0 or not check, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--build", BUILD, "--target", "plait_shared", "wheel")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def site(tmp_path_factory, prefix):
    """The files of a wheel, as pip would unpack them."""
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "python/plait", folder / "plait")
    run("cmake", "--install", BUILD, "--prefix", folder, "--component", "wheel")
    return folder


def wheel_command(site, *words, **options):
    entry = "from plait.installation import command; command()"
    return run(sys.executable, "-c", entry, *words, PYTHONPATH=str(site), **options)


def text_job(folder):
    """The flags of a job on two ranks that needs the Python package for its text."""
    import tokenizers

    model = write_config(folder / "model", tiny_config(eos_token_id=0, bos_token_id=0))
    words = tokenizers.models.WordLevel({"</s>": 0, "one": 1, "two": 2}, unk_token="</s>")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    write_tokenizer(model, tokenizer)
    (folder / "book.txt").write_text("one two two " * 50)
    job = "train --model model --from-scratch --data book.txt --seq 16 --steps 2 --device cpu"
    return [*job.split(), "--dp", "2", "--threads", "1"]


def mark_package(package):
    """Makes this copy of the Python package leave a file when the command runs it."""
    with (package / "__init__.py").open("a") as file:
        file.write("open('ran-installed-package', 'w').close()\n")


def test_the_installed_command_trains_with_its_own_python_package(prefix, tmp_path):
    mark_package(prefix / "share/plait/python/plait")
    run(
        prefix / "bin/plait", *text_job(tmp_path), cwd=tmp_path, PLAIT_CACHE=str(tmp_path / "cache")
    )
    assert len(read_metrics(tmp_path / "run")) == 2
    assert (tmp_path / "ran-installed-package").exists()


def test_a_wheels_command_lists_what_is_built_in(site):
    lines = wheel_command(site, "--version").stdout.splitlines()
    assert f"LibTorch {(site / 'plait/torch_version.txt').read_text().strip()}" in lines[0]
    facts = dict(line.split(": ") for line in lines[1:])
    assert facts["devices"].startswith("cpu")
    assert ("mpi" in facts["transports"]) == (site / "plait/bin/libplait_loopback.so").exists()


def test_a_wheel_names_both_versions_if_pytorch_has_changed(site, tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit('it must not be imported')")
    (tmp_path / "torch/version.py").write_text("__version__ = '2.3.1+cu121'")
    built = (site / "plait/torch_version.txt").read_text().strip()

    # `python -c` looks in its working folder first.
    command = wheel_command(site, "--version", cwd=tmp_path, check=False)
    script = "import plait; plait.parallelize"
    package = run(sys.executable, "-c", script, cwd=tmp_path, check=False, PYTHONPATH=str(site))
    assert (command.returncode, package.returncode) == (2, 1)
    for message in (command.stderr, package.stderr):
        assert f"built for PyTorch {built}" in message
        assert "has 2.3.1" in message


def test_the_program_refuses_another_libtorch(tmp_path):
    source = tmp_path / "other.cpp"
    source.write_text('extern "C" long aoti_torch_abi_version() { return 0x020301L << 40; }')
    run(os.environ.get("CXX", "c++"), "-shared", "-fPIC", source, "-o", tmp_path / "other.so")
    result = run("plait", "--version", check=False, LD_PRELOAD=str(tmp_path / "other.so"))
    assert result.returncode == 2
    assert "has loaded 2.3.1" in result.stderr


def test_the_tuned_kernels_need_no_library_of_highway_or_onednn(tmp_path):
    """As for PyPI's PyTorch. The slowest file's object is this build's, and nothing is fetched."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    package = re.search(r"^hwy_DIR:PATH=((/.*)/lib\w*/.*)", cache, re.MULTILINE)
    if not package or platform.machine() != "x86_64":
        pytest.skip("needs an installed Highway, on x86-64")
    headers = tmp_path / "fetched/highway/include/hwy"
    shutil.copytree(Path(package[2], "include/hwy"), headers)
    hidden = [f"-DCMAKE_IGNORE_PATH={package[1]}", "-DCMAKE_DISABLE_FIND_PACKAGE_dnnl=ON"]
    run("cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path, "-DPLAIT_FETCH=OFF", *hidden)
    assert "cpu/onednn.cpp" not in (tmp_path / "compile_commands.json").read_text()

    folder = Path("src/kernels/cpu/CMakeFiles/plait_kernels_cpu.dir")
    names = [folder / f"{name}.cpp.o" for name in ("gemm", "instruction_sets", "kernels")]
    run("ninja", "-C", tmp_path, *names)
    objects = [BUILD / folder / "simd.cpp.o", *(tmp_path / name for name in names)]

    def symbols(kind):
        lines = run("nm", "--demangle", kind, *objects).stdout
        return set(re.findall(r" [TU] (hwy::.*|.*(?:dnnl|onednn).*)", lines))

    assert set() < symbols("--undefined-only") <= symbols("--defined-only")


def test_importing_the_package_loads_neither_pytorch_nor_the_extension(site):
    script = "import sys, plait, plait.__main__; print({'torch', '_plait'} & sys.modules.keys())"
    assert run(sys.executable, "-c", script, PYTHONPATH=str(site)).stdout == "set()\n"


def test_the_cpp_example_builds_against_the_package_and_learns_in_any_layout(prefix, tmp_path):
    source = shutil.copytree(ROOT / "examples/cpp", tmp_path / "source")
    run("cmake", "-G", "Ninja", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    example = tmp_path / "parallel_blocks"

    def losses(*command):
        lines = run(*command, CUDA_VISIBLE_DEVICES="").stdout.splitlines()
        return [float(line.split()[-1]) for line in lines]

    # The last token alone leaves three choices, for a loss of log 3. With those before it, only the
    # first of a row's 11 labels is a matter of chance.
    alone = losses(example, tmp_path / "alone")
    others = [losses(example, tmp_path / "threads", "2", "2")]
    if "mpi" in run("plait", "--version").stdout:
        others.append(losses(*mpirun(2), example, tmp_path / "processes", "2"))
    for layout in [alone, *others]:
        assert math.log(3) / 11 < layout[-1] < math.log(3) / 2
    for other in others:
        assert len(other) == len(alone)
        assert other[0] == pytest.approx(alone[0], rel=1e-3)
    assert (tmp_path / "threads/model.safetensors").stat().st_size > 4 * 31 * 48
