"""The models of the race in real_fits.py, written as people usually do: with early stopping, and ranges by hand.

Each fit returns its predictions for the validation and the test rows.
"""

from typing import Any, NamedTuple

import numpy as np

import labtrials as lt

MOST_EPOCHS, PATIENCE = 60, 5


def _objective(table):
    if table.classes > 2:
        return {"objective": "multiclass", "num_class": table.classes}
    return {"objective": "binary" if table.classes else "l2"}


def lightgbm_fit(table, params):
    import lightgbm

    stops_early = "n_estimators" not in params
    model = lightgbm.train(
        {"subsample_freq": 1, "num_threads": 1, "verbose": -1} | params | _objective(table),
        lightgbm.Dataset(*table.train),
        2000,
        [lightgbm.Dataset(*table.valid)] if stops_early else None,
        callbacks=[lightgbm.early_stopping(50, verbose=False)] if stops_early else None,
    )
    return [model.predict(rows.X, num_threads=1) for rows in (table.valid, table.test)]


def keras_fit(table, params):
    import keras

    model = keras.Sequential()
    for _ in range(params["layers"]):
        model.add(keras.layers.Dense(params["units"], "relu"))
        model.add(keras.layers.Dropout(params["dropout"]))
    model.add(keras.layers.Dense(table.classes or 1, "softmax" if table.classes else None))
    optimizer = keras.optimizers.AdamW(params["lr"], params["weight_decay"])
    model.compile(optimizer, "sparse_categorical_crossentropy" if table.classes else "mse")
    stopping = keras.callbacks.EarlyStopping(patience=PATIENCE, restore_best_weights=True)
    model.fit(*table.train, params["batch_size"], MOST_EPOCHS, 0, [stopping], validation_data=tuple(table.valid))
    return [np.asarray(model(rows.X)) for rows in (table.valid, table.test)]


def torch_fit(table, params):
    import torch
    from torch import nn

    layers, width = [], table.train.X.shape[1]
    for _ in range(params["layers"]):
        layers += [nn.Linear(width, params["units"]), nn.ReLU(), nn.Dropout(params["dropout"])]
        width = params["units"]
    model = nn.Sequential(*layers, nn.Linear(width, table.classes or 1))
    optimizer = torch.optim.AdamW(model.parameters(), params["lr"], weight_decay=params["weight_decay"])
    X, y = torch.tensor(table.train.X), torch.tensor(table.train.y)

    def predict(rows):
        with torch.no_grad():
            outputs = model.eval()(torch.tensor(rows.X))
        return (outputs.softmax(1) if table.classes else outputs).numpy()

    least, best_epoch, kept = np.inf, 0, None
    for epoch in range(MOST_EPOCHS):
        model.train()
        for batch in torch.randperm(len(y)).split(params["batch_size"]):
            optimizer.zero_grad()
            outputs = model(X[batch])
            errors = (
                nn.functional.cross_entropy(outputs, y[batch]) if table.classes else (outputs[:, 0] - y[batch]) ** 2
            )
            errors.mean().backward()
            optimizer.step()
        loss = table.loss(table.valid, predict(table.valid))
        lt.log(val_loss=loss)
        if kept is None or loss < least:
            least, best_epoch, kept = loss, epoch, [predict(table.valid), predict(table.test)]
        elif epoch - best_epoch >= PATIENCE:
            break
    return kept


class Model(NamedTuple):
    fit: Any
    space: dict
    untuned: dict
    cheapest: dict
    """FLAML asks for this."""
    tables: tuple = ()
    """Those that it runs on, if not all. Their features are standardised."""


_NETWORK = (
    {
        "layers": lt.integer(1, 4),
        "units": lt.integer(16, 512, log=True),
        "dropout": lt.uniform(0, 0.5),
        "lr": lt.loguniform(1e-4, 3e-2),
        "weight_decay": lt.loguniform(1e-6, 0.1),
        "batch_size": lt.integer(32, 1024, log=True),
    },
    {"layers": 2, "units": 64, "dropout": 0.1, "lr": 1e-3, "weight_decay": 1e-4, "batch_size": 128},
    {"layers": 1, "units": 16, "batch_size": 1024},
    ("houses", "magic", "satimage", "spambase"),
)
MODELS = {
    "lightgbm": Model(
        lightgbm_fit,
        {
            "learning_rate": lt.loguniform(0.005, 0.3),
            "num_leaves": lt.integer(4, 512, log=True),
            "min_child_samples": lt.integer(2, 200, log=True),
            "subsample": lt.uniform(0.4, 1),
            "colsample_bytree": lt.uniform(0.3, 1),
            "reg_alpha": lt.loguniform(1e-4, 10),
            "reg_lambda": lt.loguniform(1e-4, 10),
        },
        {},
        {"learning_rate": 0.3, "num_leaves": 4},
    ),
    "keras": Model(keras_fit, *_NETWORK),
    "torch": Model(torch_fit, *_NETWORK),
}
