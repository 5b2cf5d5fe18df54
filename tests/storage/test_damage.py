"""A file that has been cut or emptied is named as damaged, and never read as results."""

import os
import pickle
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import labtrials as lt
from labtrials.api.cli import main

DATABASE, ARTIFACT = Path(".labtrials/s/sweep.sqlite"), Path(".labtrials/s/revision-1/artifacts/0/model.pkl")
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)


def train(x):
    for step in range(300):
        lt.log(loss=1 + x + 1 / (1 + step))
    lt.save("model", {"weights": [x] * 500, "name": "n" * 500, "data": bytes(500)})


def sweep():
    return lt.sweep(train, {"x": lt.choice([0.5])}, name="s")


@pytest.fixture
def whole():
    sweep()
    return {path: path.read_bytes() for path in (DATABASE, ARTIFACT)}


@in_one_folder
@given(share=st.floats(0, 1), last=st.sampled_from([None, 1, 100, 4096]))
def test_a_database_that_is_cut_anywhere(whole, share, last):
    content = whole[DATABASE]
    cut = content[:-last] if last else content[: int(share * (len(content) - 1))]
    DATABASE.write_bytes(cut)
    for use in (lambda: lt.load("s"), sweep):
        with pytest.raises(lt.StoreError, match=r"sweep\.sqlite: the file is damaged"):
            use()
    assert DATABASE.read_bytes() == cut


@in_one_folder
@given(share=st.floats(0, 1))
def test_an_artifact_that_is_cut_anywhere(whole, share):
    ARTIFACT.write_bytes(whole[ARTIFACT][: int(share * (len(whole[ARTIFACT]) - 1))])
    with pytest.raises(lt.StoreError, match=r"model\.pkl is damaged.*rerun"):
        lt.load("s").best.load("model")


def test_the_command_names_it_and_lists_the_others(whole, capsys):
    shutil.copytree(".labtrials/s", ".labtrials/other")
    os.truncate(DATABASE, 0)
    assert main(["list"]) == 1
    printed = capsys.readouterr()
    assert "damaged" in printed.err and "it is empty" in printed.err and "best loss" in printed.out


def test_a_keras_file_that_is_cut(whole):
    ARTIFACT.write_bytes(pickle.dumps(([], [])))
    ARTIFACT.with_suffix(".keras").write_bytes(b"PK\x03\x04")
    with pytest.raises(lt.StoreError, match=r"model\.keras is damaged"):
        lt.load("s").best.load("model")
