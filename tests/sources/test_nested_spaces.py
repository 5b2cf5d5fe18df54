"""A space that is nested gives the trial the same structure, with values in the place of its dimensions."""

import collections
import dataclasses
from argparse import Namespace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import labtrials as lt
from labtrials.sources.nested import read_arguments

pytestmark = pytest.mark.quick

DIMENSION, VALUE = lt.uniform(0, 1), 0.25
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Config:
    lr: object
    rest: object = None


def containers(parts):
    """Each part is a pair of a space and what the trial should get for it, and so is each container."""
    builders = [
        lambda one, other: [one, other],
        lambda one, other: (one, other),
        lambda one, other: (one,),
        lambda one, other: {"a": one, 7: other},
        lambda one, other: SimpleNamespace(a=one, b=other),
        lambda one, other: Namespace(a=one, b=other),
        Pair,
        Config,
    ]
    return st.builds(lambda build, one, other: tuple(map(build, one, other)), st.sampled_from(builders), parts, parts)


LEAVES = st.sampled_from([(DIMENSION, VALUE), (DIMENSION, VALUE), ("adam", "adam"), (None, None), ([], [])])
STRUCTURES = st.recursive(LEAVES, containers, max_leaves=8).map(lambda pair: ([DIMENSION, pair[0]], [VALUE, pair[1]]))


@given(STRUCTURES)
def test_the_trial_gets_the_same_types_and_the_space_stays_as_it_was(pair):
    space, expected = pair
    before, arguments = repr(space), read_arguments({"model": space})
    assert len(arguments.parameters) == repr(expected).count(str(VALUE))
    assert repr(arguments.filled(dict.fromkeys(arguments.parameters, VALUE))) == repr({"model": expected})
    assert repr(space) == before


@given(STRUCTURES)
def test_the_code_that_repeats_a_trial_builds_what_the_trial_got(pair):
    space, expected = pair
    arguments = read_arguments({"model": space})
    code = arguments.written(dict.fromkeys(arguments.parameters, repr(VALUE)))["model"]
    assert eval(code, globals() | {"namespace": SimpleNamespace}) == expected


def test_each_dimension_is_named_by_its_path_and_gets_its_own_value():
    arguments = read_arguments({"net": {"layers": [DIMENSION, Pair(3, DIMENSION)]}, "lr": DIMENSION})
    values = {"net.layers.0": 1, "net.layers.1.right": 2, "lr": 4}
    assert list(arguments.parameters) == list(values)
    assert arguments.filled(values) == {"net": {"layers": [1, Pair(3, 2)]}, "lr": 4}


def test_a_dataclass_that_is_the_whole_space_works_out_its_derived_fields_again():
    @dataclasses.dataclass
    class Sizes:
        width: object
        label: str = dataclasses.field(init=False)

        def __post_init__(self):
            self.label = f"width {self.width}"

    assert read_arguments(Sizes(DIMENSION)).filled({"width": 8})[""].label == "width 8"


def test_a_defaultdict_keeps_its_default_and_a_constant_is_not_copied():
    data = [1, 2, 3]
    space = collections.defaultdict(int, lr=DIMENSION, data=data)
    filled = read_arguments({"config": space}).filled({"config.lr": VALUE})["config"]
    assert filled["absent"] == 0 and filled["data"] is data


def test_a_condition_names_its_sibling_before_a_parameter_at_the_top():
    kind = lt.choice(["sgd", "adam"])
    optimizer = {"kind": kind, "momentum": lt.uniform(0, 1, when={"kind": "sgd"})}
    schedule = {"decay": lt.uniform(0, 1, when={"kind": "sgd"})}
    parameters = read_arguments({"kind": kind, "optimizer": optimizer, "schedule": schedule}).parameters
    assert list(parameters["optimizer.momentum"].dimension.when) == ["optimizer.kind"]
    assert list(parameters["schedule.decay"].dimension.when) == ["kind"]


def test_a_structure_that_holds_itself_has_each_dimension_once():
    config = {"lr": DIMENSION}
    config["root"] = config
    assert list(read_arguments({"config": config}).parameters) == ["config.lr"]


@pytest.mark.parametrize(
    "space",
    [{"net.lr": DIMENSION, "net": {"lr": DIMENSION}}, {"net": {"a.b": DIMENSION, "a": {"b": DIMENSION}}}],
)
def test_two_dimensions_with_one_path_are_refused(space):
    with pytest.raises(lt.SetupError, match="Two parameters have the name"):
        read_arguments(space)


@pytest.mark.parametrize("space", [[DIMENSION], DIMENSION, {1: DIMENSION}, Config])
def test_a_space_without_names_is_refused(space):
    with pytest.raises(lt.SetupError, match="must be a dict of names"):
        read_arguments(space)
