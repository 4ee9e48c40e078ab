"""The command line, job files, and bad input."""

import json
import re
import shlex
import shutil
import subprocess

import pytest
import tomllib

from harness import (
    VOCAB,
    ended_with,
    flags,
    has_mpi,
    mpirun,
    output_of,
    plait,
    random_rows,
    read_metrics,
    refusal,
    tiny_config,
    train,
    with_tokenizer,
    write_config,
    write_rows,
)


def assert_one_error(stderr, cause):
    assert stderr.count("plait: error: ") == 1
    assert stderr.splitlines()[-1].startswith("plait: error: ") and cause in stderr


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Holds config/, rows.jsonl and the run/ that they made."""
    home = tmp_path_factory.mktemp("a folder's name")
    model = write_config(home / "config", tiny_config(n_layer=2))
    data = write_rows(home / "rows.jsonl", random_rows(11))
    train(home / "run", model=model, from_scratch=True, data=data, seq=29, batch=2, lr=1e-3 / 3)
    return home


def test_the_cpp_runtime_is_loaded_before_libtorch():
    """pip's libtorch.so has a std::filesystem::remove_all of its own, which crashes."""
    libraries = subprocess.check_output(["ldd", shutil.which("plait")], text=True)
    assert libraries.index("libstdc++") < libraries.index("libtorch")


def test_help_and_version(home):
    assert "export" in plait("--help").stdout
    assert plait("--version").stdout.startswith("plait 0.")

    shown = plait("train", "--help").stdout
    settings = tomllib.loads((home / "run/job.toml").read_text()).keys() - {"version"}
    assert [name for name in settings if f"--{name} " not in shown] == []
    assert "plait train --model" in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("trian", "did you mean `plait train`?"),
        ("plan", "there is no model"),
        ("--model m", "a command must come first"),
        ("train --stpes 3", "did you mean --steps?"),
        ("generate --promt x", "did you mean --prompt? `plait generate --help`"),
        ("plan --repotr x", "did you mean --report? `plait plan --help`"),
        ("train --learning_rate 1", "did you mean --lr?"),
        ("train --steps", "--steps"),
        ("train --out --no-save", "--out has no value"),
        ("generate --prompt --json", "--prompt has no value"),
        ("generate --system= --json", "--system has no value"),
        ("generate --prompt ---title", "there is no model"),
        ("train --labels pos neg -epochs 3", "-epochs"),
        ("train --labels pos neg ---epochs 3", "did you mean --epochs?"),
        ("train --lr -1", "--lr must be"),
        ("train --model m --data d --sync=diloco", "add --islands"),
        ("train --model m --data d --sync=diloco --dp 2 --zero 3", "nothing to split"),
        ("train --schedule gpipe --order F0", "give one"),
        ("train --zero 4", "--zero must be"),
        ("train --model m --data d --shard-group 2 --zero 0", "add --zero"),
        ("train --model m --data d --recompute selective --recompute-layers 2", "--recompute full"),
        ("train --data d", "add --model"),
        ("train --model m", "add --data"),
        ("train absent.toml", "absent.toml"),
        ("train a.toml b.toml", "b.toml"),
        ("train --model config --data rows.jsonl a.toml", "put a job file first"),
        ("export run --out m --lr 1", "takes no --lr"),
    ],
)
def test_bad_arguments(tmp_path, arguments, cause):
    result = plait(*arguments.split(), cwd=tmp_path)
    assert result.returncode == 2
    assert_one_error(result.stderr, cause)
    assert list(tmp_path.iterdir()) == []


def test_only_a_job_file_is_refused_as_the_last_value_of_a_list(home, tmp_path):
    (tmp_path / "project.toml").write_text("[project]\n")
    words = ["prepare", "--model", home / "config", "--data", home / "rows.jsonl"]
    assert "put a job file first" in plait(*words, home / "run/job.toml").stderr
    assert "the data is text" in plait(*words, tmp_path / "project.toml").stderr


@pytest.mark.parametrize(
    ("words", "classes"),
    [
        ("--labels +ve -ve [0]", ["+ve", "-ve", "[0]"]),
        ("--labels=[a,b] -c", ["[a,b]", "-c"]),
        ("--labels x y --labels [a,b]", ["a", "b"]),
    ],
)
def test_the_values_of_a_list_keep_dashes_and_brackets(tmp_path, words, classes):
    model = write_config(tmp_path / "model", tiny_config("bert_classifier"))
    table = output_of("plan", *words.split(), model=model, cluster="H100")
    command = shlex.split(re.search(r"plait train .*", table)[0])
    assert command[command.index("--labels") + 1 : command.index("--device")] == classes


def test_bad_input_is_found_before_anything_starts(home, tmp_path):
    def model_with(name, **changes):
        folder = shutil.copytree(home / "run/model", tmp_path / name)
        config = json.loads((folder / "config.json").read_text())
        return {"model": write_config(folder, config | changes)}

    truncated = model_with("truncated")
    weights = truncated["model"] / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-5])
    cut_row = tmp_path / "cut.jsonl"
    cut_row.write_text('{"input_ids": [1, 2]}\n{"input_ids": [3, ')
    classes = tmp_path / "classes.jsonl"
    classes.write_text('{"input_ids": [5, 6], "label": 0}\n')
    encoder = write_config(tmp_path / "encoder", tiny_config("bert"))

    cases = [
        ({"model": encoder, "from_scratch": True, "data": classes}, "two or more different labels"),
        ({"model": encoder, "chat_template": "chatml"}, "for causal models"),
        ({"chat_template": "absent.jinja"}, "no such file"),
        ({"labels": ["no", "yes"]}, "for encoders"),
        ({"model": tmp_path / "absent"}, "absent"),
        ({"model": home / "config"}, "--from-scratch"),
        (truncated, "model.safetensors"),
        (model_with("deeper", n_layer=3), "h.2."),
        (model_with("wider", vocab_size=300), "wte"),
        (model_with("unknown", model_type="nonesuch"), "nonesuch"),
        ({"data": tmp_path / "absent.jsonl"}, "absent.jsonl"),
        ({"data": write_rows(tmp_path / "empty.jsonl", [])}, "is empty"),
        ({"data": cut_row}, "cut.jsonl"),
        ({"data": write_rows(tmp_path / "id.jsonl", [{"input_ids": [1, VOCAB]}])}, str(VOCAB)),
        ({"data": tmp_path}, "lies in the --data folder"),
        ({"eval_data": tmp_path}, "lies in the --eval-data folder"),
        ({"seq": 132}, "131 positions"),
        ({"steps": 7, "epochs": 1}, "only one of the two"),
        ({"devices": 3, "tp": 2}, "--devices 4"),
        ({"pp": 2, "stage_layers": [1, 2]}, "--stage-layers"),
        ({"device": "cpu", "transport": "nccl"}, "nccl"),
    ]
    job = {"model": home / "run/model", "data": home / "rows.jsonl"}
    job |= {"device": "cpu", "devices": 2, "transport": "mpi" if has_mpi() else "threads"}
    for change, cause in cases:
        assert_one_error(refusal(tmp_path / "new/run", **job | change), cause)
        assert not (tmp_path / "new").exists()
    assert_one_error(refusal(cut_row, **job), "is a file")


def losses(out):
    return [row["loss"] for row in read_metrics(out)]


def test_the_resolved_job_repeats_the_run(home, tmp_path):
    resolved = tomllib.loads((home / "run/job.toml").read_text())
    assert resolved["data"] == [str(home / "rows.jsonl")]
    assert (resolved["lr"], resolved["epochs"], resolved["dp"]) == (1e-3 / 3, 1, 1)

    assert plait("train", home / "run/job.toml", "--out", "again", cwd=tmp_path).returncode == 0
    assert losses(tmp_path / "again") == losses(home / "run")


def test_a_job_file_from_scratch_warns_of_a_model_with_weights(home, tmp_path):
    def warns(name, model, *more):
        result = plait("train", home / "run/job.toml", *more, model=model, out=tmp_path / name)
        return "--from-scratch=false" in ended_with(0, result).stderr

    assert warns("unread", home / "run/model")
    assert not warns("read", home / "run/model", "--from-scratch=false")
    assert not warns("none", home / "config")
    assert losses(tmp_path / "unread") == losses(home / "run") != losses(tmp_path / "read")


def test_settings_without_effect_warn_unless_a_flag_turned_them_off(home, tmp_path):
    def idle(job_file, out, **settings):
        result = ended_with(0, plait("train", job_file, out=tmp_path / out, steps=1, **settings))
        return re.findall(r"--(\S+) has no effect", result.stderr)

    plain, adamw, saving = home / "run/job.toml", {"eps": 1e-6}, {"keep": 1, "save_every": 1}
    off = {"optimizer": "sgd", "no_save": True}
    assert idle(plain, "used", **adamw, **saving) == []
    assert idle(tmp_path / "used/job.toml", "overridden", **off) == []
    assert idle(plain, "off", **off) == idle(tmp_path / "off/job.toml", "again") == []

    assert idle(plain, "flags", **adamw, **saving, **off) == ["eps", "save-every", "keep"]
    assert idle(tmp_path / "flags/job.toml", "file") == ["eps", "save-every", "keep"]
    more = {"betas": (0.9, 0.999), "blocking_saves": True, "export_dtype": "bf16"}
    assert idle(tmp_path / "off/job.toml", "more", **more) == [
        name.replace("_", "-") for name in more
    ]


@pytest.mark.parametrize(("warmup", "warns"), [(1, False), (2, True)])
def test_a_run_that_ends_within_its_warm_up_warns(home, tmp_path, warmup, warns):
    result = plait("train", home / "run/job.toml", out=tmp_path, steps=2, warmup=warmup)
    assert ("never reaches --lr" in ended_with(0, result).stderr) == warns


def test_an_sgd_run_goes_on_without_adamws_settings(home, tmp_path):
    job = {"model": home / "config", "from_scratch": True, "data": home / "rows.jsonl"}
    train(tmp_path, **job, optimizer="sgd", steps=1, betas=(0.8, 0.9), eps=1e-6)
    assert len(train(tmp_path, **job, optimizer="sgd", steps=2)) == 2
    assert "--eps was 1e-08" in refusal(home / "run", **job, seq=29, batch=2, eps=1e-6)


def test_eval_warns_if_the_held_out_rows_may_have_been_trained_on(home, tmp_path):
    def warns(path, **settings):
        return "may have trained" in ended_with(0, plait("eval", path, **settings)).stderr

    rows, run = [{"text": "row " * count} for count in range(1, 9)], tmp_path / "run"
    model = with_tokenizer(write_config(tmp_path / "model", tiny_config()))
    data = write_rows(tmp_path / "rows.jsonl", rows)
    train(run, model=model, from_scratch=True, data=data, hold_out=2, steps=1)
    assert not warns(run)
    write_rows(data, rows[::-1])
    assert warns(run, batch=1) and warns(run / "job.toml") and not warns(run, data=data, hold_out=2)


def test_eval_says_which_of_two_flags_it_scores(home, tmp_path):
    other = write_rows(tmp_path / "other.jsonl", random_rows(3, seed=1))
    alone = ended_with(0, plait("eval", home / "run", data=other))
    both = ended_with(0, plait("eval", home / "run", data=home / "rows.jsonl", eval_data=other))
    assert both.stdout == alone.stdout
    assert "only --eval-data is scored" in both.stderr and "warning" not in alone.stderr


@pytest.mark.parametrize("is_outside", [False, True])
def test_eval_warns_once_whoever_starts_its_ranks(home, tmp_path, is_outside):
    run = shutil.copytree(home / "run", tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"model": ""}))
    launcher, data = mpirun(2), home / "rows.jsonl"
    words = ["plait", "eval", run, *flags(data=data, eval_data=data, device="cpu", devices=2)]
    result = subprocess.run(launcher * is_outside + words, capture_output=True, text=True)

    for line in ("is older than the run's last steps", "only --eval-data is scored", "\ndata  "):
        assert ended_with(0, result).stderr.count(line) == 1


def test_a_job_files_glob_starts_from_a_folder_of_any_name(home, tmp_path):
    folder = tmp_path / "exp[1]"
    (folder / "rows").mkdir(parents=True)
    shutil.copy(home / "rows.jsonl", folder / "rows/a.jsonl")
    shutil.copytree(folder, tmp_path / "exp1")
    shutil.copy(home / "rows.jsonl", folder / "rows/b.jsonl")
    (folder / "job.toml").write_text('data = "rows/*.jsonl"')
    assert "from 2 files" in output_of("prepare", folder / "job.toml", model=home / "config")


def redirected(how, *words):
    command = ["sh", "-c", f'plait "$@" {how}', "sh", *words]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("how", [">/dev/full", ">&-"])
def test_output_that_is_lost_is_a_failure(home, tmp_path, how):
    prompts = write_rows(tmp_path / "prompts.jsonl", [{"input_ids": [5]}] * 2)
    result = redirected(how, "generate", home / "run", "--prompts", prompts, "--max-tokens", "2")
    assert result.returncode == 1
    assert_one_error(result.stderr, "cannot write all of the output")


def test_messages_may_be_closed(tmp_path):
    model = with_tokenizer(write_config(tmp_path / "model", tiny_config()))
    (tmp_path / "book.txt").write_text(str(tmp_path))
    result = redirected("2>&-", "prepare", "--model", model, "--data", tmp_path / "book.txt")
    assert (result.returncode, "from 1 file" in result.stdout) == (0, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_job_file_from_windows_with_relative_paths_and_flags_that_win(home, tmp_path, encoding):
    lines = [
        'Model = "config"',
        "from_scratch = true",
        'data = "rows.jsonl"',
        f'out = "{encoding}-é"',
    ]
    lines += [
        "seq = 29",
        "batch = 2",
        "lr = 1",
        "steps = 1",
        "no-pack = true",
        'precision = "fp32"',
    ]
    (home / "job.toml").write_bytes("\r\n".join(lines).encode(encoding))

    overrides = ["--lr", str(1e-3 / 3), "--epochs", "1", "--no-pack=false", "--threads", "1"]
    assert plait("train", home / "job.toml", *overrides, cwd=tmp_path).returncode == 0
    assert losses(home / f"{encoding}-é") == losses(home / "run")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("seed = 1\nstpes = 3", "line 2: unknown key stpes; did you mean steps?"),
        ("lr = nan", "line 1: lr must be"),
        ("micro-batch = 1\nmicro_batch = 2", "set twice"),
        ("[optimizer]\nlr = 1", "no sections"),
        ("model = gpt2", "not valid TOML"),
        ("version = 2", "has a version that"),
    ],
)
def test_bad_job_files(tmp_path, contents, cause):
    (tmp_path / "job.toml").write_text(contents)
    result = plait("train", tmp_path / "job.toml")
    assert result.returncode == 2
    assert_one_error(result.stderr, cause)


def test_prepare_fills_the_cache(home, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [1, 2, 3]}] * 5)
    arguments = ["--model", home / "config", "--data", data, "--no-pack"]
    assert plait("prepare", *arguments).stdout.startswith("15 tokens in 5 rows")
    assert plait("prepare", "--show", *arguments).stdout.count("[1]⟦[2,3]⟧") == 3

    result = plait("train", *arguments, "--from-scratch", "--no-save", cwd=tmp_path)
    assert result.returncode == 0 and "preparing" not in result.stderr
