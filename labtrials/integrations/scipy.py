"""SciPy."""

from typing import Any

from labtrials.integrations.base import Integration, is_instance


class SciPy(Integration):
    name = "scipy"
    distributions = ("scipy",)
    preload = True

    def content(self, value: Any) -> tuple[Any, ...] | None:
        """Merely reading a sparse matrix sets flags in it, and can sort its entries."""
        if not any(is_instance(value, "scipy.sparse", name) for name in ("spmatrix", "sparray")):
            return None
        entries = value.tocsr() if value.ndim <= 2 else value
        if not entries.has_canonical_format:
            entries = entries.copy()
            entries.sum_duplicates()
        places = (entries.indices, entries.indptr) if value.ndim <= 2 else entries.coords
        return value.shape, entries.data, *places
