"""Fits that can be cut off at an epoch, as code for a kernel. Each `train` returns what tells its result from others.

They shuffle, drop out, follow a schedule, stop early and go back to their best weights, so that all state matters.
"""

COMMON = """
import os, time, warnings, numpy as np
from labtrials.worker import checkpoints
warnings.filterwarnings('ignore', module='.*(lightning|torch).*')
rng = np.random.default_rng(0)
X, Xv = rng.normal(size=(2, 48, 4)).astype('float32')
y, yv = X.sum(1, keepdims=True), Xv.sum(1, keepdims=True) / 2  # So that it overfits.
def hurry(): checkpoints.SHORTEST_INTERVAL, checkpoints.SHARE_OF_A_FIT = 0, 1e9
def at_epoch(epoch):
    print('epoch', epoch, flush=True)
    if epoch == 6 and os.access('cut', os.F_OK):
        os.rename('cut', 'reached')
        time.sleep(600)
def cut_off(**options):
    open('cut', 'w').close()
    sweep = lt.sweep(train, space, seed=1, background=True, **options)
    while sweep.running and not os.access('reached', os.F_OK): time.sleep(0.02)
    sweep.stop()
    assert sweep.trials[-1].status == 'cancelled', sweep.trials[-1].error
    os.remove('reached')
def epochs_run(trial):
    return [int(line[6:]) for line in trial.output.split('labtrials: ')[-1].splitlines() if line.startswith('epoch ')]
space = {'lr': lt.choice([0.025, 0.03, 0.02])}
"""
KERAS = """
def train(lr, epochs=10, source='arrays', restores=True):
    hurry()
    model = keras.Sequential([keras.layers.Dense(8), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(lr), 'mse')
    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: at_epoch(epoch)),
        keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.5),
        keras.callbacks.EarlyStopping(patience=20, restore_best_weights=restores),
        keras.callbacks.ModelCheckpoint('best.weights.h5', save_best_only=True, save_weights_only=True),
    ]
    data = {'x': X, 'y': y, 'batch_size': 16}
    if source == 'tf.data':
        import tensorflow as tf
        data = {'x': tf.data.Dataset.from_tensor_slices((X, y)).shuffle(48).batch(16), 'shuffle': False}
    history = model.fit(**data, epochs=epochs, validation_data=(Xv, yv), callbacks=callbacks, verbose=0)
    weights = float(model.get_weights()[0].sum())
    if restores: model.load_weights('best.weights.h5')
    return {'weights': [weights, float(model.get_weights()[0].sum())], 'history': history.history['val_loss']}
"""
TORCH = """
import torch
from torch.utils.data import DataLoader, TensorDataset
def layers(): return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1))
def weights_of(model): return [float(each.detach().sum()) for each in model.parameters()]
"""
LIGHTNING = """
import lightning.pytorch as L
class Net(L.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.layers, self.lr = layers(), lr
    def on_train_epoch_start(self): at_epoch(self.current_epoch)
    def training_step(self, batch, _): return ((self.layers(batch[0]) - batch[1]) ** 2).mean()
    def validation_step(self, batch, _): self.log('val_loss', ((self.layers(batch[0]) - batch[1]) ** 2).mean())
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.lr)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.5)]
def loader(X, y, **options): return DataLoader(TensorDataset(torch.tensor(X), torch.tensor(y)), 16, **options)
def train(lr, epochs=10, restores=True):
    hurry()
    best = L.callbacks.ModelCheckpoint(monitor='val_loss')
    callbacks = [best, L.callbacks.EarlyStopping('val_loss', patience=20)]
    trainer = L.Trainer(max_epochs=epochs, callbacks=callbacks, enable_progress_bar=False, logger=False)
    trainer.fit(model := Net(lr), loader(X, y, shuffle=True), loader(Xv, yv))
    weights = weights_of(model)
    if restores: model.load_state_dict(torch.load(best.best_model_path)['state_dict'])
    return {'weights': [weights, weights_of(model)]}
"""
TRANSFORMERS = """
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = layers()
    def forward(self, x, labels): return {'loss': ((self.layers(x) - labels) ** 2).mean()}
class Cutter(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step % 3 == 1: at_epoch(state.global_step // 3)
def rows(X, y): return [{'x': torch.tensor(a), 'labels': torch.tensor(b)} for a, b in zip(X, y)]
def train(lr, epochs=10, restores=True):
    hurry()
    args = TrainingArguments(
        'out', num_train_epochs=epochs, per_device_train_batch_size=16, learning_rate=lr, disable_tqdm=True,
        eval_strategy='epoch', save_strategy='epoch', load_best_model_at_end=restores, save_total_limit=1,
        lr_scheduler_type='linear' if restores else 'constant',
    )
    callbacks = [Cutter(), *[EarlyStoppingCallback(20)] * restores]
    model = Net()
    Trainer(model, args, train_dataset=rows(X, y), eval_dataset=rows(Xv, yv), callbacks=callbacks).train()
    return {'weights': weights_of(model)}
"""
OWN_LOOP = """
def train(lr, epochs=10, restores=True):
    model = layers()
    optimizer = torch.optim.Adam(model.parameters(), lr)
    last, best, start, least = lt.current().dir / 'last.pt', lt.current().dir / 'best.pt', 0, 1e9
    if last.exists():
        start, least, weights, moments, generator = torch.load(last)
        model.load_state_dict(weights), optimizer.load_state_dict(moments), torch.set_rng_state(generator)
    for epoch in range(start, epochs):
        at_epoch(epoch)
        for _ in range(3):
            optimizer.zero_grad()
            ((model.train()(torch.tensor(X)) - torch.tensor(y)) ** 2).mean().backward()
            optimizer.step()
        loss = float(((model.eval()(torch.tensor(Xv)) - torch.tensor(yv)) ** 2).mean().detach())
        lt.log(val_loss=loss)
        if loss < least:
            least = loss
            torch.save(model.state_dict(), best)
        torch.save((epoch + 1, least, model.state_dict(), optimizer.state_dict(), torch.get_rng_state()), last)
    if restores: model.load_state_dict(torch.load(best))
    return {'weights': weights_of(model)}
"""
SETUPS = {
    "keras": f"{COMMON}import keras{KERAS}",
    "tf_keras": f"{COMMON}import tf_keras as keras{KERAS}",
    "lightning": COMMON + TORCH + LIGHTNING,
    "transformers": COMMON + TORCH + TRANSFORMERS,
    "own loop": COMMON + TORCH + OWN_LOOP,
}
