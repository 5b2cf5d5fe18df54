"""What is told from a cell's code without running it: which way its number goes, and which fields nothing reads."""

import ast

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import labtrials as lt
from labtrials.sources.direction import cell_reads_as_maximized, function_reads_as_maximized
from labtrials.sources.fields import unread_fields

pytestmark = pytest.mark.quick


def evaluate(model):
    correct, total = 0, 0
    for guess, truth in model:
        correct += (guess == truth).sum().item()
        total += len(truth)
    return 0.3, 100 * correct / total


def reads_the_rate(config):
    return config.lr


class Keeps:
    def __init__(self, config):
        self.config = config

    def step(self):
        return self.config.lr


NAMES = {"np": np, "evaluate": evaluate, "measure": roc_auc_score, "reads": reads_the_rate, "Keeps": Keeps}


@pytest.mark.parametrize(
    "code",
    [
        "model.score(X, y)",
        "round(cross_val_score(m, X, y).mean(), 3)",
        "(model.predict(X) == y).mean()",
        "np.mean([f1_score(a, b) for a, b in folds])",
        "each = []\nfor f in folds: each.append(measure(f))\nnp.mean(each)",
        "evaluate(model)[1]",
        "loss, result = evaluate(model)\nresult",
        "loss, acc = model.evaluate(X, y)\nacc",
        "max(history.history['val_accuracy'])",
        "acc = unknown()\nacc - 0.01 * size",
        "score = forest.oob_score_\nprint(score)",
        "lt.log(score=r2_score(a, b))",
        "{'score': accuracy_score(a, b), 'loss': 3}",
        "best = 0\nfor e in r:\n    best = max(best, accuracy(m))\nbest",
        "-mean_squared_error(a, b)",
        "spearmanr(a, b)[0]",
        "precision_recall_fscore_support(a, b)[2]",
        "r2 = 1 - residual / total\nr2",
    ],
)
def test_code_that_reads_as_a_gain(code):
    assert cell_reads_as_maximized(ast.parse(code).body, NAMES)


@pytest.mark.parametrize(
    "code",
    [
        "1 - model.score(X, y)",
        "-cross_val_score(m, X, y).mean()",
        "acc = accuracy_score(a, b)\nacc = -acc\nacc",
        "acc = -unknown()\nacc",
        "acc = 0\nfor b in batches: acc += loss(b)\nacc",
        "accuracy_score(a, b) * -1",
        "(model.predict(X) != y).mean()",
        "evaluate(model)[0]",
        "train_acc - val_acc",
        "abs(accuracy - 0.9)",
        "loss - 0.1 * accuracy",
        "model.best_score",
        "score = unknown()",
        "x ** 2",
        "1 / (depth != 3) + size",
        "r2 = x * x + y * y\nr2",
        "f1(x) + sum(map(g, xs))",
        "kappa = lt.uniform(0, 1)\nkappa + x",
        "(errors * (y == c)).sum()",
    ],
)
def test_code_that_does_not(code):
    assert not cell_reads_as_maximized(ast.parse(code).body, NAMES)


def test_lambdas_on_one_line_are_told_apart():
    pair = (lambda m: 1 - m.score(), lambda m: m.score())
    assert [function_reads_as_maximized(each) for each in pair] == [False, True]


@pytest.mark.parametrize(
    ("code", "unread"),
    [
        ("reads(cfg)", ["rate"]),
        ("print(cfg); reads(config=cfg)", ["rate"]),
        ("Keeps(cfg).step()", ["rate"]),
        ("other = cfg\nother['lr']", ["rate"]),
        ("cfg.lr + cfg.rate", []),
        ("library.fit(cfg)", []),
        ("make(**vars(cfg))", []),
        ("cfg.get('rate')", []),
        ("cfg[name]", []),
    ],
)
def test_a_field_is_unread_only_where_every_use_is_seen(code, unread):
    assert unread_fields(["lr", "rate"], "cfg", None, ast.parse(code).body, NAMES, is_global=True) == unread


def test_the_advice_names_a_field_of_a_nested_space():
    def train(cfg):
        return cfg["lr"]

    space = {"cfg": {"lr": lt.choice([1, 2]), "learning_rate": lt.choice([1, 2])}}
    assert [each[:38] for each in lt.sweep(train, space).advice] == ["The code never reads cfg.learning_rate"]
