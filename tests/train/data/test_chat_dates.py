"""Chats under a template that writes today's date, as Llama 3.2's does."""

import datetime
import json
import re
import subprocess

import pytest

from harness import (
    assert_same_steps,
    ended_with,
    mpirun,
    output_of,
    read_metrics,
    refusal,
    tiny_config,
    train,
    train_command,
    try_train,
    with_tokenizer,
    write_rows,
)
from reference import write_model

TEMPLATE = (
    "{{ strftime_now('%d %b %Y') }}"
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}"
)

# These zones are 26 hours apart, so they never have the same date.
ONE_DAY, ANOTHER_DAY = "WEST+12", "EAST-14"


def chats(path, question):
    return write_rows(path, [{"question": question, "answer": "So."}])


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TZ", ONE_DAY)
    model = with_tokenizer(write_model(tmp_path / "model", tiny_config("llama")))
    (model / "chat_template.jinja").write_text(TEMPLATE)
    return {"model": model, "data": chats(tmp_path / "a.jsonl", "Why?"), "lr_schedule": "constant"}


def dates_shown(*words, **job):
    return re.findall(r"\d\d \w{3} \d{4}", output_of("prepare", *words, "--show", **job))


def move_on(monkeypatch, folder):
    """To another day and an empty cache."""
    monkeypatch.setenv("TZ", ANOTHER_DAY)
    monkeypatch.setenv("PLAIT_CACHE", str(folder / "empty"))


def test_chats_are_of_today_unless_a_date_is_given(job, tmp_path):
    def today():
        zone = datetime.timezone(datetime.timedelta(hours=-12))
        return datetime.datetime.now(zone).strftime("%d %b %Y")

    before = today()
    assert dates_shown(**job) in ([before], [today()])
    assert dates_shown(**job, chat_date="2024-07-26") == ["26 Jul 2024"]

    (tmp_path / "job.toml").write_text("chat-date = 2025-03-01")
    assert dates_shown(tmp_path / "job.toml", **job) == ["01 Mar 2025"]


def test_a_file_that_comes_later_gets_the_date_of_the_first(job, tmp_path, monkeypatch):
    first = dates_shown(**job)
    monkeypatch.setenv("TZ", ANOTHER_DAY)
    both = [job["data"], chats(tmp_path / "b.jsonl", "How?")]
    assert dates_shown(**job | {"data": both}) == 2 * first


def test_a_run_with_its_cache_is_tokenized_once(job, tmp_path, monkeypatch):
    job["data"] = [job["data"], write_rows(tmp_path / "b.jsonl", [{"text": "Plain."}])]
    first = ended_with(0, try_train(tmp_path / "run", **job, steps=1))
    monkeypatch.setenv("TZ", ANOTHER_DAY)
    second = ended_with(0, try_train(tmp_path / "run", **job, steps=2))
    assert (first.stderr.count("preparing"), second.stderr.count("preparing")) == (2, 0)


@pytest.mark.parametrize("is_launched", [False, True])
def test_a_run_resumes_on_another_day_without_its_cache(job, tmp_path, monkeypatch, is_launched):
    run = tmp_path / "run"
    train(run, **job, steps=1)
    expected = train(tmp_path / "whole", **job, steps=2)

    move_on(monkeypatch, tmp_path)
    said = refusal(run, **job, steps=2, chat_date="2024-07-26")
    assert "--data holds other tokens" in said and "--chat-date" in said
    if is_launched:
        command = train_command(run, **job, steps=2, tp=2, device="cpu", transport="mpi")
        subprocess.run([*mpirun(2), *command], check=True, timeout=600)
    else:
        train(run, **job, steps=2)
    assert_same_steps(read_metrics(run), expected)


def test_a_run_without_a_checkpoint_starts_again_on_another_day(job, tmp_path, monkeypatch):
    expected = train(tmp_path / "run", **job, steps=1, no_save=True)
    move_on(monkeypatch, tmp_path)
    assert_same_steps(train(tmp_path / "run", **job, steps=1), expected)


def test_chats_that_are_only_evaluated_keep_their_date(job, tmp_path, monkeypatch):
    text = write_rows(tmp_path / "b.jsonl", [{"text": "Plain."}])
    job |= {"data": text, "eval_data": job["data"], "keep_best": True}
    train(tmp_path / "run", **job, steps=1)
    move_on(monkeypatch, tmp_path)
    assert len(train(tmp_path / "run", **job, steps=2)) == 2


def test_tokens_with_no_date_on_record_serve_until_one_is_given(job, tmp_path, monkeypatch):
    """An earlier Plait left such tokens in the cache, and its runs resume on them."""
    first = dates_shown(**job)
    (file,) = tmp_path.glob("cache/tokens/*/*.notes")
    notes = json.loads(file.read_text())
    del notes["date"]
    file.write_text(json.dumps(notes))
    train(tmp_path / "run", **job, steps=1)

    monkeypatch.setenv("TZ", ANOTHER_DAY)
    evaluated = chats(tmp_path / "b.jsonl", "How?")
    for steps in (2, 3):
        assert len(train(tmp_path / "run", **job, steps=steps, eval_data=evaluated)) == steps
    assert dates_shown(**job) == first
    assert dates_shown(**job, chat_date="2024-07-26") == ["26 Jul 2024"]
