"""`Trial.export`: a folder with all that is needed to use a trial's models elsewhere."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from labtrials.core.errors import SetupError, StoreError
from labtrials.core.trials import TrialRecord
from labtrials.engine.study import Study
from labtrials.results.labels import shown_params
from labtrials.scoring import objectives
from labtrials.system.files import file_name
from labtrials.transfer import artifacts, exporting

_ABOUT = "trial.json"


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=repr) + "\n"


def _write_artifacts(study: Study, record: TrialRecord, folder: Path) -> tuple[dict[str, str], set[str]]:
    """Returns the code that loads each, and the packages that they need."""
    loading, packages = {}, set[str]()
    for run in record.current:
        source, end = study.folders.artifacts(record.number, run.repeat), f"-{run.repeat}" * (len(record.current) > 1)
        for name in artifacts.names(source):
            try:
                loading[name + end], needed = exporting.write(
                    folder / (file_name(name) + end), artifacts.read(source, name)
                )
            except Exception as error:  # An object's own pickling can raise anything.
                raise StoreError(f"{name!r} could not be exported: {type(error).__name__}: {error}") from error
            packages |= needed
        files = study.folders.files(record.number, run.repeat)
        if files.is_dir() and any(files.iterdir()):
            shutil.copytree(files, folder / f"files{end}")
    return loading, packages


def _exported_earlier(folder: Path) -> set[str]:
    try:
        return set(json.loads((folder / _ABOUT).read_bytes())["files"]) & set(os.listdir(folder))
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def _move_in(made: Path, folder: Path) -> None:
    """An earlier export goes whole, so that no model of another trial stays beside these parameters."""
    earlier = _exported_earlier(folder)
    for name in sorted(set(os.listdir(made)) - earlier):
        if (folder / name).exists():
            raise SetupError(f"{folder / name} is there already, and is from no export. Give a folder of its own.")
    for name in earlier:
        (folder / name).rename(made / f".earlier-{name}")
    for path in made.glob("[!.]*"):
        path.rename(folder / path.name)


def export(study: Study, record: TrialRecord, folder: Path) -> None:
    state = study.state
    gone = [name for name in record.run.keep if not artifacts.exists(study.folders.artifacts(record.number, 0), name)]
    if gone:
        raise StoreError(
            f"Trial {record.number} has no {gone[0]!r}: large artifacts stay for the best keep_best trials only. "
            f"trial.rerun(keep={gone[0]!r}).export(...) makes it again."
        )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
        made = Path(scratch)
        loading, packages = _write_artifacts(study, record, made)
        texts = {
            "params.json": as_json(shown_params(state, record)),
            "requirements.txt": exporting.requirements(packages),
        }
        about = {"sweep": state.revision.name, "trial": record.number, "seed": record.runs[0].seed}
        results = {
            "metric": record.metric,
            "score": record.score,
            "results": objectives.results(record, state.revision),
        }
        files = sorted([*os.listdir(made), *texts, _ABOUT])
        texts[_ABOUT] = as_json(about | results | {"load": loading, "files": files})
        for name, text in texts.items():
            (made / name).write_text(text, encoding="utf-8")
        _move_in(made, folder)
