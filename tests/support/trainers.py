"""Tiny models for Lightning and Transformers, as code for a kernel."""

DATA = """
import os, time, torch, warnings
warnings.filterwarnings('ignore', module='.*(lightning|torch).*')
seeded = torch.Generator().manual_seed(0)
X, Xv = torch.randn(2, 32, 4, generator=seeded)
y, yv = X.sum(1, keepdim=True), Xv.sum(1, keepdim=True) / 3  # So that it overfits.
def error(model): return float(((model.layer(Xv) - yv) ** 2).mean().detach())
def meet(k):
    open(f'here{k}', 'w').close()
    while not (os.path.exists('here0') and os.path.exists('here1')): time.sleep(0.01)
"""
LIGHTNING = """
from torch.utils.data import DataLoader, TensorDataset
class Net(L.LightningModule):
    def __init__(self, rate=0.05):
        super().__init__()
        self.layer, self.rate = torch.nn.Linear(4, 1), rate
        for each in self.parameters(): torch.nn.init.zeros_(each)
    def training_step(self, batch, _):
        self.log('train_loss', loss := ((self.layer(batch[0]) - batch[1]) ** 2).mean())
        return loss
    def validation_step(self, batch, _): self.log('valid/loss', ((self.layer(batch[0]) - batch[1]) ** 2).mean())
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), self.rate)
def fit(rate=0.05, each=lambda: None, callbacks=(), **options):
    callbacks = [L.callbacks.LambdaCallback(on_train_epoch_end=lambda *_: each()), *callbacks]
    trainer = L.Trainer(max_epochs=12, callbacks=callbacks, enable_progress_bar=False, **options)
    trainer.fit(model := Net(rate), DataLoader(TensorDataset(X, y), 16), DataLoader(TensorDataset(Xv, yv), 32))
    return model, trainer
"""
TRANSFORMERS = """
from transformers import Trainer, TrainerCallback, TrainingArguments
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        for each in self.parameters(): torch.nn.init.zeros_(each)
    def forward(self, x, labels): return {'loss': ((self.layer(x) - labels) ** 2).mean()}
def rows(X, y): return [{'x': a, 'labels': b} for a, b in zip(X, y)]
def fit(rate=0.05, each=lambda: None, **options):
    class Mine(TrainerCallback):
        def on_epoch_end(self, *_, **__): each()
    every = dict.fromkeys(('eval_strategy', 'save_strategy', 'logging_strategy'), 'epoch')
    args = TrainingArguments(
        'out', num_train_epochs=12, per_device_train_batch_size=16, learning_rate=rate,
        disable_tqdm=True, **every, **options
    )
    trainer = Trainer(Net(), args, train_dataset=rows(X, y), eval_dataset=rows(Xv, yv), callbacks=[Mine()])
    trainer.train()
    return trainer.model, trainer
"""
SETUPS = {
    "lightning": (f"import lightning.pytorch as L{DATA}{LIGHTNING}", "valid/loss"),
    "pytorch_lightning": (f"import pytorch_lightning as L{DATA}{LIGHTNING}", "valid/loss"),
    "transformers": (DATA + TRANSFORMERS, "eval_loss"),
}
