"""Which of a cell's dimensions make up its space, and what has to run before their ranges are known."""

import ast

import pytest

import labtrials as lt
from labtrials.sources.cells.declarations import Reader

pytestmark = pytest.mark.quick

UNIT = "lt.uniform(0, 1)"


def read(cell, given=(), **variables):
    return Reader({"lt": lt, **variables}, given, lambda statements: False).read(ast.parse(cell).body)


@pytest.mark.parametrize(
    ("cell", "names"),
    [
        (f"lr: float = {UNIT}", ["lr"]),
        (f"a, b = {UNIT}, {UNIT}", ["a", "b"]),
        (f"model = build(3, rate={UNIT}).fit(decay={UNIT})", ["rate", "decay"]),
        (f"config = {{'lr': {UNIT}, 'net': {{'drop': {UNIT}}}}}", ["lr", "drop"]),
        (f"config.lr = {UNIT}\nconfig['drop'] = {UNIT}", ["lr", "drop"]),
        (f"print(lt.suggest('lr', {UNIT}))", ["lr"]),
        ("from labtrials import uniform as between\nx = between(0, 1)", ["x"]),
        ("import labtrials as other\nx = other.uniform(0, 1)", ["x"]),
        ("between = lt.uniform\nx = between(0, 1)", ["x"]),
    ],
)
def test_a_dimension_that_every_trial_reaches_is_a_parameter(cell, names):
    reader = read(cell)
    assert list(reader.declarations) == names and not reader.sites and not reader.suggests


@pytest.mark.parametrize(
    "cell",
    [
        f"if deep:\n    x = {UNIT}",
        f"x = {UNIT} if deep else 0",
        f"for _ in layers:\n    x = {UNIT}",
        f"deep and build(x={UNIT})",
        f"def build():\n    x = {UNIT}",
        f"layers = [build(x={UNIT}) for _ in range(3)]",
        f"top = {UNIT}\nx = lt.uniform(0, top)",
        f"top = {UNIT}\nhalf = top / 2\nx = lt.uniform(0, half)",
        "x = lt.uniform(0, from_the_space)",
    ],
)
def test_one_that_may_be_skipped_or_whose_range_varies_is_drawn_when_it_is_reached(cell):
    reader = read(cell, given=["from_the_space"])
    assert "x" not in reader.declarations and [site.constant_name for site in reader.sites] == ["x"]


@pytest.mark.parametrize(
    "cell",
    [
        "import random\nx = random.uniform(0, 1)",
        f"import random as lt\nx = {UNIT}",
        f"lt = load()\nx = {UNIT}",
        f"def draw(lt):\n    x = {UNIT}",
        f"inner = lt.sweep(train, {{'x': {UNIT}}})",
    ],
)
def test_what_only_looks_like_a_dimension_of_the_cell_is_left_alone(cell):
    reader = read(cell)
    assert not reader.declarations and not reader.sites


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (f"pass\nbuild({UNIT})", "Line 2: .* has no name there"),
        (f"a(rate={UNIT})\nb(rate={UNIT})", "Line 2: .* 'rate', and so is the dimension in line 1"),
    ],
)
def test_a_dimension_without_a_name_of_its_own_is_refused_by_its_line(cell, words):
    with pytest.raises(lt.SetupError, match=words):
        read(cell)


def test_finding_a_range_runs_the_lines_that_it_needs_and_not_the_training():
    needed = ["base = 8", "sizes = [base]", "sizes.append(2 * base)", "sizes[0] = 4"]
    cell = [*needed[:2], "model = train(base)", "print(sizes)", "lt.log(loss=1)", *needed[2:], "x = lt.choice(sizes)"]
    assert list(map(ast.unparse, read("\n".join(cell)).declarations["x"].setup)) == needed


@pytest.mark.parametrize(
    ("cell", "harmless"),
    [
        ("import math\ntop = max(2, math.sqrt(len(rows)))\nx = lt.uniform(0, top)", True),
        ("x = lt.choice([2**power for power in range(4)])", True),
        ("x = lt.uniform(0, rows.pop())", False),
        ("top = load()\nx = lt.uniform(0, top)", False),
        ("x = lt.choice(list(stream))", False),
        ("x = lt.uniform(0, model.depth)", False),
        ("max = load\nx = lt.uniform(0, max(1, 2))", False),
    ],
)
def test_a_range_is_worked_out_in_the_kernel_only_if_that_can_change_nothing(cell, harmless):
    reader = read(cell, rows=[1, 2], stream=iter([1, 2]), model=object(), load=lambda: 1)
    assert reader.declarations["x"].harmless == harmless
