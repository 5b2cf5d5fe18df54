"""The ways to train that every tracked library must be scored rightly in, and how each library spells them.

This runs in a kernel. A driver fits one model and predicts with it, and knows nothing of labtrials.
"""

import copy
import importlib
import itertools
import logging
import warnings
from typing import NamedTuple

import numpy as np

import labtrials as lt

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 12)).astype("float32")
Y = (X[:, 0] + 0.5 * X[:, 1] + rng.normal(size=90)).astype("float32")
EPOCHS = 8


class Cell(NamedTuple):
    validate: str
    """`during` the fit, with the training set `first` or a copy of it `last`, only `seldom`, or `after` the fit."""
    ending: str
    """It runs `to the end`, `stops` early, `restores` its best by itself, `loads` a checkpoint, or `averages`."""
    fits: str
    """`one`, with a `refit` on all rows, in `folds`, or after a `warm-up`."""
    weighted: bool


def cells(driver):
    fits = getattr(driver, "fits", ("one", "refit", "folds", "warm-up"))
    for cell in itertools.product(driver.validates, driver.endings, fits, (False, True)):
        needs_every_step = cell[1] in ("stops", "restores", "loads")
        if not (needs_every_step and cell[0] in driver.cannot_monitor):
            yield Cell(*cell)


def rows(index):
    return X[index], Y[index]


def trial(driver, cell):
    """Returns the mean squared error of the models that it is left with, on their own validation rows."""
    everything, errors = np.arange(len(X)), []
    for fold in range(3 if cell.fits == "folds" else 1):
        train, valid = everything[everything % 3 != fold][:40], everything[everything % 3 == fold]
        weights = 1 + (Y[train] > 0).astype("float32") if cell.weighted else None
        start = None
        if cell.fits == "warm-up":
            start = driver.fit(rows(train), rows(valid), cell._replace(ending="to the end"), weights, None, 2)
        model = driver.fit(rows(train), rows(valid), cell, weights, start, EPOCHS)
        errors.append(np.mean((np.ravel(driver.predict(model, X[valid])) - Y[valid]) ** 2) ** driver.power)
    if cell.fits == "refit":
        driver.fit(rows(everything), None, Cell("never", "to the end", "one", False), None, None, 2)
    return {"truth": float(np.mean(errors))}


def check(name, every=1):
    """The cells that are wrong or ask, and how many were run."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    driver = DRIVERS[name]()
    chosen, faults = list(cells(driver))[::every], {}
    for cell in chosen:
        done = lt.run(lambda cell=cell: trial(driver, cell), seed=0)
        truth = done.status == "ok" and done.value["truth"]
        if not truth or done.score is None or abs(done.score - truth) > 1e-4 * truth:
            faults[", ".join(map(str, cell))] = (done.score, truth, (done.error or done.output)[-400:])
    return faults, len(chosen)


def evaluation_sets(train, valid, how):
    shuffled = np.random.default_rng(0).permutation(len(train[0]))
    again = (train[0][shuffled], train[1][shuffled])
    return {"never": [], "after": [], "first": [train, valid], "last": [valid, again]}.get(how, [valid])


class Booster:
    validates, cannot_monitor, power = ("during", "first", "last"), (), 0.5

    def predict(self, model, features):
        return model.predict(features)


class XGBoost(Booster):
    endings = ("to the end", "stops", "restores", "loads", "averages")

    def __init__(self):
        self.xgb = importlib.import_module("xgboost")

    def fit(self, train, valid, cell, weights, start, steps):
        xgb, sets = self.xgb, evaluation_sets(train, valid, cell.validate)
        start = start.get_booster() if hasattr(start, "get_booster") else start
        if cell.ending in ("restores", "averages"):
            dropout = {"booster": "dart", "rate_drop": 0.3} if cell.ending == "averages" else {}
            model = xgb.XGBRegressor(n_estimators=3 * steps, early_stopping_rounds=3, max_depth=3, **dropout)
            return model.fit(*train, sample_weight=weights, eval_set=sets, xgb_model=start, verbose=False)
        evals = [(xgb.DMatrix(*each), f"set{index}") for index, each in enumerate(sets)]
        patience, matrix = None if cell.ending == "to the end" else 3, xgb.DMatrix(*train, weight=weights)
        options = {"evals": evals, "early_stopping_rounds": patience, "xgb_model": start, "verbose_eval": False}
        booster = xgb.train({"max_depth": 3}, matrix, 3 * steps, **options)
        return booster[: booster.best_iteration + 1] if cell.ending == "loads" else booster

    def predict(self, model, features):
        return model.predict(self.xgb.DMatrix(features) if isinstance(model, self.xgb.Booster) else features)


class LightGbm(Booster):
    endings, power = ("to the end", "stops", "restores", "averages"), 1

    def __init__(self):
        self.lgb = importlib.import_module("lightgbm")

    def fit(self, train, valid, cell, weights, start, steps):
        lgb, sets = self.lgb, evaluation_sets(train, valid, cell.validate)
        params = {"learning_rate": 0.5, "min_child_samples": 3, "verbose": -1}
        if cell.ending == "restores":
            model, stop = lgb.LGBMRegressor(n_estimators=3 * steps, **params), lgb.early_stopping(3, verbose=False)
            return model.fit(*train, sample_weight=weights, eval_set=sets, init_model=start, callbacks=[stop])
        params |= {"stops": {"early_stopping_round": 3}, "averages": {"boosting": "dart"}}.get(cell.ending, {})
        data = lgb.Dataset(*train, weight=weights)
        return lgb.train(params, data, 3 * steps, [lgb.Dataset(*each) for each in sets], init_model=start)


class CatBoost(Booster):
    validates, endings = ("during", "first", "last", "seldom"), ("to the end", "stops", "restores", "averages")

    def __init__(self):
        self.catboost = importlib.import_module("catboost")

    def fit(self, train, valid, cell, weights, start, steps):
        options = {
            "to the end": {"use_best_model": False},
            "stops": {"use_best_model": False, "early_stopping_rounds": 3},
            "averages": {"posterior_sampling": start is None},
        }.get(cell.ending, {})
        period = 5 if cell.validate == "seldom" else 1
        model = self.catboost.CatBoostRegressor(3 * steps, 0.7, depth=3, silent=True, metric_period=period, **options)
        sets = evaluation_sets(train, valid, cell.validate)
        return model.fit(*train, sample_weight=weights, eval_set=sets or None, init_model=start)


class Keras:
    validates, cannot_monitor, power = ("during", "last", "seldom", "after"), ("last", "seldom", "after"), 1
    endings = ("to the end", "stops", "restores", "loads", "averages")

    def __init__(self, name="keras"):
        self.keras = importlib.import_module(name)
        if name == "keras" and self.keras.backend.backend() == "torch":
            importlib.import_module("torch._dynamo")

    def fit(self, train, valid, cell, weights, model, steps):
        keras, path = self.keras, str(lt.current().dir / "best.weights.h5")
        layers = [keras.Input((12,)), keras.layers.Dense(16, "relu"), keras.layers.Dense(1)]
        model = model or keras.Sequential(layers)
        model.compile(keras.optimizers.Adam(0.08, use_ema=cell.ending == "averages", ema_momentum=0.7), "mse")
        callbacks = {
            "stops": [keras.callbacks.EarlyStopping(patience=1)],
            "restores": [keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)],
            "loads": [keras.callbacks.ModelCheckpoint(path, save_best_only=True, save_weights_only=True)],
        }.get(cell.ending, [])
        options = {"validation_data": valid, "validation_freq": 3 if cell.validate == "seldom" else 1}
        options = options if cell.validate in ("during", "seldom") else {}
        model.fit(*train, 40, steps, sample_weight=weights, callbacks=callbacks, verbose=0, **options)
        if cell.ending == "loads":
            model.load_weights(path)
        afterwards = {"after": [valid], "last": [valid, (train[0].copy(), train[1].copy())]}
        for features, labels in afterwards.get(cell.validate, ()):
            model.evaluate(features, labels, verbose=0)
        return model

    def predict(self, model, features):
        return model.predict(features, verbose=0)


class OnTorch:
    power = 1

    def __init__(self):
        self.torch = importlib.import_module("torch")
        importlib.import_module("torch._dynamo")

    def layers(self):
        nn = self.torch.nn
        return nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 1), nn.Flatten(0))

    def dataset(self, pair, weights=None):
        columns = (*pair, np.ones(len(pair[0]), "float32") if weights is None else weights)
        return self.torch.utils.data.TensorDataset(*map(self.torch.tensor, columns))

    def predict(self, model, features):
        return getattr(model, "layers", model)(self.torch.tensor(features)).detach().numpy()


def squared_error(layers, features, labels, weights):
    return ((layers(features) - labels) ** 2 * weights).mean()


class OwnLoop(OnTorch):
    """Folds of the user's own are asked about, which `test_own_loops.py` holds."""

    validates, cannot_monitor = ("during", "last", "after"), ("after",)
    endings, fits = ("to the end", "stops", "restores", "loads"), ("one", "refit", "warm-up")

    def fit(self, train, valid, cell, weights, model, steps):
        torch, model, path = self.torch, model or self.layers(), lt.current().dir / "best.pt"
        optimizer, least, state = torch.optim.Adam(model.parameters(), 0.08), np.inf, None
        for _ in range(steps):
            optimizer.zero_grad()
            (loss := squared_error(model, *self.dataset(train, weights).tensors)).backward()
            optimizer.step()
            if cell.validate in ("never", "after"):
                lt.log(loss=loss)
                continue
            error = squared_error(model, *self.dataset(valid).tensors).item()
            if cell.validate == "during":
                lt.log(loss=loss, val_loss=error)
            if error < least:
                least, state = error, copy.deepcopy(model.state_dict())
                torch.save(state, path)
            if cell.validate == "last":  # It logs after it has saved.
                lt.log(val_loss=error)
            if cell.ending == "stops" and error > least:
                break
        if cell.ending == "restores":
            model.load_state_dict(state)
        if cell.ending == "loads":
            model = self.layers()
            model.load_state_dict(torch.load(path))
        if cell.validate == "after":
            lt.log(val_loss=squared_error(model, *self.dataset(valid).tensors))
        return model


class Lightning(OnTorch):
    validates, cannot_monitor = ("during", "first", "last", "seldom", "after"), ("seldom", "after")
    endings = ("to the end", "stops", "restores", "loads", "averages")

    def __init__(self):
        super().__init__()
        self.pl, driver = importlib.import_module("lightning.pytorch"), self

        class Net(self.pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.layers = driver.layers()

            def forward(self, features):
                return self.layers(features)

            def training_step(self, batch):
                self.log("train_loss", loss := squared_error(self.layers, *batch))
                return loss

            def validation_step(self, batch, index, dataloader_idx=0):
                self.log("mse", squared_error(self.layers, *batch))

            def configure_optimizers(self):
                return driver.torch.optim.Adam(self.parameters(), 0.08)

        self.Net = Net

    def fit(self, train, valid, cell, weights, model, steps):
        pl, model, loader = self.pl, model or self.Net(), self.torch.utils.data.DataLoader
        monitor = {"first": "mse/dataloader_idx_1", "last": "mse/dataloader_idx_0"}.get(cell.validate, "mse")
        best = pl.callbacks.ModelCheckpoint(lt.current().dir / str(id(model)), monitor=monitor)
        callbacks = {
            "stops": [pl.callbacks.EarlyStopping(monitor, patience=1)],
            "restores": [best],
            "loads": [best],
            "averages": [pl.callbacks.StochasticWeightAveraging(0.05, 0.5, 1)],
        }.get(cell.ending, [])
        trainer = pl.Trainer(
            max_epochs=steps,
            callbacks=callbacks,
            check_val_every_n_epoch=3 if cell.validate == "seldom" else 1,
            enable_checkpointing=best in callbacks,
            **dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False),
        )
        training = self.dataset(train, weights)
        sets = {"first": [training, None], "last": [None, copy.deepcopy(training)], "during": [None], "seldom": [None]}
        loaders = [loader(each or self.dataset(valid), 64) for each in sets.get(cell.validate, ())]
        trainer.fit(model, loader(training, 40), loaders or None)
        if cell.ending == "restores":
            trainer.predict(model, loader(self.torch.tensor(X), 90), ckpt_path="best")
        if cell.ending == "loads":
            model = self.Net.load_from_checkpoint(best.best_model_path)
        if cell.validate == "after":
            trainer.validate(model, loader(self.dataset(valid), 64), verbose=False)
        return model


class Transformers(OnTorch):
    validates, cannot_monitor = ("during", "first", "last", "seldom", "after"), ("seldom", "after")
    endings = ("to the end", "stops", "restores", "loads")

    def __init__(self):
        super().__init__()
        self.transformers, driver = importlib.import_module("transformers"), self
        importlib.import_module("transformers.trainer")

        class Net(self.torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = driver.layers()

            def forward(self, x, labels, weights):
                return {"loss": squared_error(self.layers, x, labels, weights)}

        self.Net = Net

    def records(self, pair, weights=None):
        return [dict(zip(("x", "labels", "weights"), each, strict=True)) for each in self.dataset(pair, weights)]

    def fit(self, train, valid, cell, weights, model, steps):
        library, training = self.transformers, self.records(train, weights)
        held_out = self.records(valid) if valid else None
        sets = {"first": {"seen": training, "new": held_out}, "last": {"new": held_out, "seen": list(training)}}
        goes_back = cell.ending in ("stops", "restores", "loads")
        arguments = library.TrainingArguments(
            str(lt.current().dir / str(id(training))),
            max_steps=steps,
            learning_rate=0.15,
            **dict.fromkeys(("per_device_train_batch_size", "per_device_eval_batch_size"), 64),
            eval_strategy="no" if cell.validate in ("never", "after") else "steps",
            eval_steps=3 if cell.validate == "seldom" else 1,
            save_strategy="steps" if goes_back else "no",
            save_steps=1,
            load_best_model_at_end=cell.ending == "restores",
            metric_for_best_model=("new_loss" if cell.validate in sets else "loss") if goes_back else None,
            disable_tqdm=True,
            report_to=[],
        )
        trainer = library.Trainer(
            model or self.Net(),
            arguments,
            train_dataset=training,
            eval_dataset=None if cell.validate == "after" else sets.get(cell.validate, held_out),
            callbacks=[library.EarlyStoppingCallback(1)] if cell.ending == "stops" else [],
        )
        trainer.train()
        if cell.ending == "loads":
            weights_file = f"{trainer.state.best_model_checkpoint}/model.safetensors"
            trainer.model.load_state_dict(importlib.import_module("safetensors.torch").load_file(weights_file))
        if cell.validate == "after":
            trainer.evaluate(held_out)
        return trainer.model


DRIVERS = {
    "xgboost": XGBoost,
    "lightgbm": LightGbm,
    "catboost": CatBoost,
    "keras": Keras,
    "tf_keras": lambda: Keras("tf_keras"),
    "lightning": Lightning,
    "transformers": Transformers,
    "own loop": OwnLoop,
}
