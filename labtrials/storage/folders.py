"""Where a revision's files are."""

import re
import uuid
from dataclasses import dataclass
from pathlib import Path


def _name(number: int, repeat: int) -> str:
    return f"{number}.{repeat}" if repeat else str(number)


def _number(path: Path) -> int:
    """Of the trial whose folder it is; -1 for any other."""
    return int(found[1]) if (found := re.fullmatch(r"(\d+)(\.\d+)?", path.name)) else -1


@dataclass(frozen=True)
class Folders:
    root: Path

    def files(self, number: int, repeat: int = 0) -> Path:
        return self.root / "files" / _name(number, repeat)

    def artifacts(self, number: int, repeat: int = 0) -> Path:
        return self.root / "artifacts" / _name(number, repeat)

    def checkpoints(self, number: int, repeat: int = 0) -> Path:
        """Ours are apart from the trial's own files, where a loop may take the newest file for its checkpoint."""
        return self.root / "checkpoints" / _name(number, repeat)

    @property
    def callback_log(self) -> Path:
        return self.root / "heard-by-callback"

    def set_aside_from(self, number: int) -> None:
        """A kernel that died with results unstored has left files that new trials would take for their own."""
        for path in [path for kind in ("files", "artifacts", "checkpoints") for path in self.root.glob(f"{kind}/*")]:
            if _number(path) >= number:
                path.rename(path.with_name(f"{path.name}-unstored-{uuid.uuid4().hex[:8]}"))

    def with_artifacts(self) -> set[int]:
        """The numbers of those trials."""
        return set(map(_number, (self.root / "artifacts").glob("*"))) - {-1}
