"""What tracking adds to a library's fit: the same trial with it and without, in pairs."""

import contextlib
import logging
import random
import statistics
import time
import warnings
from unittest import mock

import harness
from sklearn.datasets import load_breast_cancer, load_digits

import labtrials as lt
from labtrials.worker import run

X, y = load_breast_cancer(return_X_y=True)
TRAIN, VALID = (X[:400], y[:400]), (X[400:], y[400:])
warnings.simplefilter("ignore")


def compare(title, fit, pairs=40):
    def timed():
        began = time.perf_counter()
        fit()
        return time.perf_counter() - began

    def seconds(tracked):
        with harness.quietly(), contextlib.nullcontext() if tracked else mock.patch.object(run, "_track"):
            trial = lt.run(timed)
        assert trial.status == "ok" and bool(trial.metrics) == tracked, trial.error
        return trial.score

    rng = random.Random(0)
    times = [{tracked: seconds(tracked) for tracked in rng.sample([True, False], 2)} for _ in range(pairs)]
    ratios = [each[True] / each[False] for each in times]
    figures = {
        "seconds without": statistics.median(each[False] for each in times),
        "with, against without": statistics.geometric_mean(ratios),
        "standard error": statistics.stdev(ratios) / pairs**0.5,
    }
    harness.report(title, figures, "")


def boosting():
    """1,000 rounds on 400 rows, which is about as quick as a round gets."""
    import catboost
    import lightgbm
    import xgboost

    fits = {
        "XGBoost": lambda: xgboost.XGBClassifier(n_estimators=1000, eta=0.01).fit(*TRAIN, eval_set=[VALID], verbose=0),
        "LightGBM": lambda: lightgbm.LGBMClassifier(n_estimators=1000, learning_rate=0.01).fit(
            *TRAIN, eval_set=[VALID]
        ),
        "CatBoost": lambda: catboost.CatBoostClassifier(1000, depth=3, silent=True).fit(*TRAIN, eval_set=VALID),
    }
    for name, fit in fits.items():
        compare(f"{name}, 1,000 rounds", fit)


def keras():
    import keras

    images, digits = load_digits(return_X_y=True)

    def fit():
        model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(10, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy")
        model.fit(images / 16, digits, validation_split=0.2, epochs=10, verbose=0)

    compare("Keras, 10 epochs on digits", fit)


def trainers():
    import lightning
    import torch
    from transformers import Trainer, TrainingArguments

    logging.disable(logging.WARNING)
    images, digits = map(torch.tensor, load_digits(return_X_y=True))
    rows = [{"x": image.float() / 16, "labels": digit} for image, digit in zip(images, digits, strict=True)]

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))

        def forward(self, x, labels):
            return {"loss": torch.nn.functional.cross_entropy(self.layers(x), labels)}

        def training_step(self, batch, _):
            self.log("train_loss", loss := self(**batch)["loss"])
            return loss

        def validation_step(self, batch, _):
            self.log("val_loss", self(**batch)["loss"], batch_size=len(batch["x"]))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def with_lightning():
        trainer = lightning.Trainer(max_epochs=10, enable_progress_bar=False, logger=False, enable_checkpointing=False)
        trainer.fit(Net(), *(torch.utils.data.DataLoader(each, 32) for each in (rows[:1400], rows[1400:])))

    def with_transformers():
        often = {"logging_steps": 10, "save_strategy": "no", "per_device_train_batch_size": 32}
        arguments = TrainingArguments(num_train_epochs=10, disable_tqdm=True, eval_strategy="epoch", **often)
        Trainer(Net(), arguments, train_dataset=rows[:1400], eval_dataset=rows[1400:]).train()

    compare("Lightning, 10 epochs on digits", with_lightning)
    compare("Transformers, the same", with_transformers)


if __name__ == "__main__":
    harness.main(__doc__, boosting, keras, trainers)
