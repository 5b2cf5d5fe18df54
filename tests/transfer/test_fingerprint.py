"""A change in the data is never missed, and the same data is the same in a new process."""

import collections
import copy
import dataclasses
import itertools
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.waiting import wait_until

import labtrials as lt
from labtrials.transfer import digest, fingerprint
from labtrials.transfer.fingerprint import Hasher

quick = pytest.mark.quick


def digest_of(value):
    (hasher := Hasher()).add("it", value)
    assert hasher.unreadable == {}
    return hasher.parts


@dataclasses.dataclass(eq=False)
class Node:
    value: object
    next: object = None


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


class Forgetful(Node):
    def __getstate__(self):
        return {}


WRAPPERS = [
    lambda v: [v],
    lambda v: (v, 1),
    lambda v: {"k": v},
    Node,
    Slotted,
    Forgetful,
    lambda v: collections.deque([v]),
    lambda v: collections.OrderedDict(k=v),
    lambda v: {Node(v), 1},
    lambda v: lambda: v,
    lambda v: {"k": v}.values(),
    lambda v: np.array([Node(v)], object),
    lambda v: {Node(v): 1},
    lambda v: [*range(30), v],
]
atoms = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()


@quick
@given(st.lists(st.sampled_from(WRAPPERS), max_size=8), atoms, atoms)
def test_a_value_counts_whatever_it_is_wrapped_in(wrappers, first, second):
    def wrapped(value):
        for wrap in wrappers:
            value = wrap(value)
        return digest_of(value)

    assert wrapped(first) == wrapped(copy.deepcopy(first))
    assert wrapped(first) != wrapped(second) or repr(first) == repr(second)


nested = st.recursive(
    st.integers(0, 1), lambda inner: st.lists(inner, max_size=3) | st.builds(dict, k=inner), max_leaves=6
)


@quick
@given(nested, nested)
def test_the_shape_counts(first, second):
    assert (digest_of(first) == digest_of(second)) == (first == second)


@quick
@pytest.mark.parametrize(
    "wrap", [lambda v: [v], lambda v: {"k": v}, lambda v: Node(0, v)], ids=["list", "dict", "object"]
)
def test_at_any_depth(wrap):
    def deep(value):
        for _ in range(5000):
            value = wrap(value)
        return digest_of(value)

    assert deep(1) == deep(1) != deep(2)


@quick
def test_in_cycles_and_in_much_shared_data():
    def ring(value, back_to=0):
        nodes = [Node(0), Node(value), Node(0)]
        for node, following in zip(nodes, [*nodes[1:], nodes[back_to]], strict=True):
            node.next = {"friends": {following}}
        shared = [nodes[0]]
        for _ in range(200):
            shared = [shared, shared]
        return digest_of(shared)

    assert ring(1) == ring(1) and ring(2) != ring(1) != ring(1, back_to=1)


@quick
def test_linked_objects_in_sets_cost_linear_work():
    def objects_read(count):
        nodes = [Node(index) for index in range(count)]
        for index, node in enumerate(nodes):
            node.graph, node.next = nodes, {nodes[index - 1], nodes[index - 2]}
        (hasher := Hasher()).add("graph", nodes)
        return hasher._digester._count

    assert objects_read(400) < 2.2 * objects_read(200)


@quick
def test_in_any_batch_of_a_long_list():
    rows = [Node(index) for index in range(50_000)]
    seen = {str(digest_of(rows))}
    for index in (0, 25_000, -1):
        rows[index].value = "changed"
        seen.add(str(digest_of(rows)))
    assert len(seen) == 4


@quick
def test_what_cannot_be_compared_is_named_and_the_rest_still_counts(monkeypatch):
    def read(value):
        (hasher := Hasher()).add_variables({"source": [sqlite3.connect(":memory:"), (k for k in "ab"), value], "ok": 1})
        return hasher

    assert {part: set(kinds) for part, kinds in read(1).unreadable.items()} == {"'source'": {"Connection", "generator"}}
    assert read(1).parts != read(2).parts
    monkeypatch.setattr(digest, "MOST_LEVELS", 3)
    assert "data more than 3 levels deep" in read([[[[[[1]]]]]]).unreadable["'source'"]


def test_a_sweep_warns_of_it():
    connection = sqlite3.connect(":memory:")
    with pytest.warns(UserWarning, match=r"cannot compare the constant db \(Connection\)"):
        lt.sweep(lambda k, db: k, {"k": lt.choice([1]), "db": connection}, name="s")


@quick
def test_long_reading_shows_its_progress(monkeypatch):
    clock, lines = itertools.count(), []
    monkeypatch.setattr(fingerprint, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(clock) / 2)}))
    Hasher(lines.append).add_variables({"few": [[1]]})
    assert lines == []
    Hasher(lines.append).add_variables({"rows": [Node(index) for index in range(200_000)]})
    assert lines[0].startswith("Reading 'rows'") and "objects so far" in lines[0]


def test_an_unnamed_sweep_starts_before_its_data_is_read_and_still_sees_a_change(tmp_path):
    class Slow:
        size = 1

        def __reduce__(self):
            wait_until((tmp_path / "started").exists)
            return int, (self.size,)

    data = Slow()
    sweep = lt.sweep(lambda k: (tmp_path / "started").touch() or data.size, {"k": lt.integer(1, 3)}, n=1)
    data.size = 2
    with pytest.raises(lt.SetupError, match="changed since this sweep ran"):
        sweep.more(1)


DATA = """
import collections, dataclasses, enum, functools, io, random, re, threading
import jax, polars, torch, xgboost
import numpy as np, pandas as pd, scipy.sparse
from sklearn.preprocessing import StandardScaler
from labtrials.transfer.fingerprint import Hasher
@dataclasses.dataclass
class Config:
    size: int
    def twice(self): return 2 * self.size
v = {v}
class Noted(pd.DataFrame):
    _metadata = ["unit"]
    def __init__(self): super().__init__(); self.unit = v
values = dict(
    words={{"a", "b", "c", str(v)}}, nested=[{{"k": ({{"x", "y", str(v)}},)}}], config=Config(v),
    lock=(threading.Lock(), v),
    frame=pd.DataFrame({{"n": [1, v], "t": ["a", "b"]}}), text=pd.Series(["a", str(v)]),
    view=np.arange(v, v + 12).reshape(3, 4)[:, ::2],
    sparse=scipy.sparse.csr_matrix([[0, v]]), fitted=StandardScaler().fit([[0], [v]]), pattern=re.compile(str(v)),
    counter=collections.Counter(a=v), closure=(lambda k: lambda: k)(v), rng=np.random.default_rng(v),
    dates=np.array([v], "M8[D]"), masked=np.ma.array([1, 2], mask=[v == 1, 0]), buffer=memoryview(bytes([v])),
    record=np.array([(1, v)], np.dtype("i1,i8", align=True)), wide=np.full((99, 99), v).T, draw=(random.random, v),
    big=pd.Series([2**60 + v, None], dtype="Int64"), order=pd.Series(pd.Categorical([1, 2], [v, 3 - v], ordered=True)),
    levels=pd.MultiIndex.from_tuples([(1, v)]), zoned=pd.Series(pd.to_datetime([v], utc=True)),
    colour=enum.Enum("Colour", {{"red": v}}).red, partial=functools.partial(max, v), stream=io.StringIO(str(v)),
    wrapped=functools.wraps(np.mean)(lambda x, k=v: k), ufunc=np.frompyfunc(lambda x, k=v: k, 1, 1),
    decoded=io.TextIOWrapper(io.BytesIO(bytes([v]))), notes=Noted(),
    half=torch.full((3,), v, dtype=torch.bfloat16), eighth=torch.full((1,), v).to(torch.float8_e4m3fn),
    few=torch.eye(2).mul(v).to_sparse(), turned=torch.tensor([v * 1j]).conj(), layer=torch.nn.PReLU(init=v),
    loader=torch.utils.data.DataLoader([v]), seeded=torch.Generator().manual_seed(v),
    accelerated=jax.numpy.full(3, v, "bfloat16"), key=jax.random.key(v), jitted=jax.jit(lambda x, k=v: k * x),
    table=polars.DataFrame({{"a": [v]}}), features=xgboost.DMatrix(np.full((2, 2), v)),
    labels=xgboost.DMatrix(np.ones((2, 2)), [0, v]), weights=xgboost.QuantileDMatrix(np.eye(2), weight=[1, v]),
)
hasher = Hasher()
hasher.add_variables(values)
assert not hasher.unreadable, hasher.unreadable
print({{name: hasher.parts[repr(name)] for name in values}})
"""


@pytest.mark.slow
def test_fingerprints_follow_the_data_and_not_the_process():
    def digests(value):
        return eval(subprocess.run([sys.executable, "-c", DATA.format(v=value)], stdout=subprocess.PIPE).stdout)

    first, again, other = digests(1), digests(1), digests(2)
    assert first == again
    assert [name for name in first if first[name] == other[name]] == []
