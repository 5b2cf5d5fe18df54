"""The dashboard's JavaScript, joined to the copy of plotly.js that the plotly package ships. There is no build."""

import functools
import gzip
import importlib.util
import json
from pathlib import Path

_STATIC = Path(__file__).with_name("static")
_SCRIPTS = (
    *("dom", "store", "charts", "insight", "parallel", "front", "plots"),
    *("table", "compare", "detail", "gallery", "header", "dashboard"),
)


def read_static(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def module_text() -> str:
    """An ES module that exports `Dashboard`."""
    spec = importlib.util.find_spec("plotly")
    assert spec and spec.origin
    plotly = (Path(spec.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    return "\n".join(
        [
            # plotly.js also sets a global, which may be another version's.
            # Older ones would give themselves to RequireJS, where the page has that.
            "const theirs = globalThis.Plotly, module = {exports: {}}, exports = module.exports, define = undefined;",
            plotly,
            ";const Plotly = module.exports; globalThis.Plotly = theirs ?? Plotly;",
            f"const STYLES = {json.dumps(read_static('dashboard.css'))};",
            *(read_static(f"{name}.js") for name in _SCRIPTS),
        ]
    )


@functools.cache
def compressed_module() -> bytes:
    return gzip.compress(module_text().encode(), compresslevel=4)
