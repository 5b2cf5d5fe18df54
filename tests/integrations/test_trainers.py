"""Lightning's and Transformers' trainers, on tiny models."""

import pytest
from support.kernel import Kernel
from support.trainers import DATA, SETUPS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


@pytest.mark.parametrize("name", SETUPS)
def test_curves_score_pruning_and_leaks_after_a_fit_in_the_kernel(kernel, name):
    setup, metric = SETUPS[name]
    kernel.run(f"{setup}fit();")
    kernel.run("%%trial s --keep model\nheld = []\nmodel, _ = fit(each=lambda: held.append(torch.ones(5_000_000)))")
    score, curve, true = kernel.value(f"s.best.score, s.best.metrics[{metric!r}], error(s.best.load('model'))")
    assert len(curve) == 12 and score == curve[-1][1] == pytest.approx(true)
    steps_an_epoch = curve[1][0] - curve[0][0]
    assert kernel.value("s.best.leak.bytes_per_step") * steps_an_epoch == pytest.approx(20e6, rel=0.2)
    starts = [{"rate": rate} for rate in (0.01, 0.011, 0.012, 1e-6)]
    space = "{'rate': lt.loguniform(1e-6, 1)}"
    kernel.run(f"p = lt.sweep(lambda rate: fit(rate), {space}, n=4, start_from={starts}, prune=True, workers=1)")
    assert kernel.value("[t.status for t in p.trials[::3]]") == ["ok", "pruned"]


@pytest.mark.parametrize(
    ("name", "fit"),
    [
        (
            "lightning",
            "best = L.callbacks.ModelCheckpoint('out', monitor='valid/loss')\n"
            "fit(rate, lambda: meet(k), [best])\nmodel = Net.load_from_checkpoint(best.best_model_path)",
        ),
        (
            "transformers",
            "model, trainer = fit(rate, lambda: meet(k), load_best_model_at_end=True)\n"
            "seen = trainer.evaluate(rows(X, y))",
        ),
    ],
    ids=["lightning", "transformers"],
)
def test_parallel_trials_each_get_their_own_best_checkpoint_back(kernel, tmp_path, name, fit):
    setup, metric = SETUPS[name]
    kernel.run(setup)
    ran = kernel.run(f"%%trial s --keep model --workers 2\nk = lt.choice([0, 1])\nrate = 0.03 + k / 50\n{fit}")
    assert "name the same folder" in ran.stderr
    trials = kernel.value(f"[(t.score, t.metrics[{metric!r}]) for t in s.trials]")
    with Kernel(tmp_path) as restarted:
        restarted.run(DATA)
        errors = restarted.value("[error(t.load('model')) for t in lt.load('s').trials]")
    for (score, curve), true in zip(trials, errors, strict=True):
        assert score == min(value for _, value in curve) == pytest.approx(true) and score < curve[-1][1]
    assert errors[0] != errors[1]


def test_lightnings_points_are_validations_and_its_logs_are_apart(kernel):
    kernel.run(SETUPS["lightning"][0])
    kernel.run(
        "%%trial s --workers 2\nk = lt.choice([0, 1])\nlogger = L.loggers.CSVLogger('.')\n"
        "print(logger.version)\nmeet(k)\n"
        "fit(logger=logger, **[{'check_val_every_n_epoch': 3}, {'val_check_interval': 1}][k]);"
    )
    assert kernel.value("[len(t.metrics['valid/loss']) for t in s.trials]") == [4, 24]
    assert kernel.value("{t.output[0] for t in s.trials}") == {"0", "1"}


def test_a_lightning_loss_that_a_parameter_scales_is_asked_about_and_a_running_sum_is_no_scale(kernel):
    kernel.run(SETUPS["lightning"][0])
    kernel.run("""
class Net(Net):
    total = 0.0
    def validation_step(self, batch, _):
        loss = ((self.layer(batch[0]) - batch[1]) ** 2).mean() + config['beta'] * self.layer.weight.abs().sum()
        self.total += loss.item() + self.rate * 0
        self.log('val_loss', loss)
config = {'beta': 0.5}""")
    kernel.run("%%trial s\nrate = lt.choice([0.01, 0.02])\nfit(rate, logger=False);")
    error = kernel.fails("%%trial\nconfig['beta'] = lt.choice([0.1, 0.2])\nfit(logger=False);")
    assert "cannot be compared by val_loss" in error and "beta=0.1" in error
    kernel.run("""
class Net(Net):
    def validation_step(self, batch, _): self.log('val_loss', measure(self.layer(batch[0]), batch[1]))""")
    assert "delta=2" in kernel.fails(
        "%%trial\nmeasure = torch.nn.HuberLoss(delta=lt.choice([2, 3]))\nfit(logger=False);"
    )


def test_transformers_takes_label_smoothing_out_and_seeds_later_repeats(kernel):
    kernel.run(SETUPS["transformers"][0])
    kernel.run("""
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.config = torch.nn.Linear(4, 2), __import__('transformers').PretrainedConfig()
    def forward(self, x, labels=None):
        found = {'logits': self.layer(x)}
        return found if labels is None else {'loss': torch.nn.functional.cross_entropy(self.layer(x), labels)} | found
y, yv = (X.sum(1) > 0).long(), (Xv.sum(1) > 0).long()
def train(**options):
    arguments = TrainingArguments('out', learning_rate=0.1, save_strategy='no', disable_tqdm=True, **options)
    trainer = Trainer(args=arguments, model_init=lambda: Net(), train_dataset=rows(X, y), eval_dataset=rows(Xv, yv))
    trainer.train()
    return {'truth': trainer.model(Xv, yv)['loss'].item()}""")
    kernel.run("s = lt.sweep(train, {'label_smoothing_factor': lt.choice([0.0, 0.3])}, workers=1)")
    for score, truth in kernel.value("[(t.score, t.value['truth']) for t in s.trials]"):
        assert score == pytest.approx(truth, rel=1e-5)
    kernel.run(
        "%%trial p\narguments = TrainingArguments('out', save_strategy='no', disable_tqdm=True)\n"
        "trainer = Trainer(Net(), arguments, train_dataset=rows(X, y))\ntrainer.train()\n"
        "print(trainer.predict(rows(Xv, yv)).metrics['test_loss'])"
    )
    assert kernel.value("p.best.score == float(p.best.output.split()[-1])")
    counts = "[len(set(lt.run(train, given, repeats=2, workers=1).scores)) for given in ({}, {'seed': 42})]"
    assert kernel.value(counts) == [2, 1]
