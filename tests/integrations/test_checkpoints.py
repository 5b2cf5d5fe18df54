"""The frameworks' own checkpoints and logs, in trials that run together or one after another."""

import pytest
from support.trainers import SETUPS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

DATA = """
import os, time, numpy as np
rng = np.random.default_rng(0)
X = rng.normal(size=(96, 8)).astype('float32')
y = (X[:, :1] + rng.normal(size=(96, 1))).astype('float32')
def everyone_has_saved():
    os.mkdir(f'saved-{os.getpid()}')
    while len([name for name in os.listdir() if name.startswith('saved-')]) < 4 and workers > 1: time.sleep(0.01)
"""
TORCH = """
import torch, torch._dynamo
def train(lr):
    torch.manual_seed(0)
    A, b, model, least = torch.tensor(X), torch.tensor(y), torch.nn.Linear(8, 1), 1e9
    optimizer = torch.optim.Adam(model.parameters(), lr)
    error = lambda rows: ((model(A[rows]) - b[rows]) ** 2).mean()
    for epoch in range(10):
        optimizer.zero_grad(); error(slice(32)).backward(); optimizer.step()
        if error(slice(32, None)) < least:
            least = error(slice(32, None)).item()
            torch.save(model.state_dict(), 'best.pt')
    everyone_has_saved()
    model.load_state_dict(torch.load('best.pt', mmap=lr > 0.1))
    return error(slice(32, None))
"""
KERAS = """
import keras
def train(lr):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(lr), 'mse')
    savers = [keras.callbacks.ModelCheckpoint(name, save_best_only=True, save_weights_only='h5' in name)
              for name in ('best.keras', 'best.weights.h5')]
    model.fit(X[:32], y[:32], validation_data=(X[32:], y[32:]), epochs=5, callbacks=savers, verbose=0)
    everyone_has_saved()
    model.load_weights('best.weights.h5')
    return sum(each.evaluate(X[32:], y[32:], verbose=0) for each in (model, keras.models.load_model('best.keras')))
"""


@pytest.mark.parametrize("code", [TORCH, KERAS], ids=["torch", "keras"])
def test_a_best_checkpoint_gives_the_same_scores_on_four_workers_as_on_one(new_kernel, code):
    (kernel := new_kernel()).run(DATA + code)
    found = []
    for workers in (4, 1):
        kernel.run(
            f"workers = {workers}\ns = lt.sweep(train, {{'lr': lt.choice([0.01, 0.05, 0.2, 0.5])}}, workers=workers)"
        )
        found.append(kernel.value("{t.params['lr']: (round(t.score, 5), len(t._record.runs)) for t in s.trials}"))
    assert found[0] == found[1] and len(set(found[0].values())) == 4


def test_a_loop_that_resumes_from_another_trials_checkpoint_is_stopped(kernel):
    kernel.run("import os, torch")
    kernel.run(
        "%%trial s --workers 1\nk = lt.choice([1, 2])\nif os.path.exists('last.pt'): torch.load('last.pt')\n"
        "torch.save(k, 'last.pt')\nk"
    )
    assert "resumed from that one's checkpoint" in kernel.value("s.trials[1].error")


def test_a_backup_that_a_killed_trial_left_is_not_resumed_from_and_each_has_a_tensorboard_run(new_kernel):
    (kernel := new_kernel()).run(DATA + "import glob, keras")
    kernel.run("""%%trial s --workers 1
k = lt.choice([1, 2])
model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
model.compile('adam', 'mse')
die = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, logs: k == 1 and epoch == 2 and os._exit(1))
callbacks = [keras.callbacks.BackupAndRestore('backup'), keras.callbacks.TensorBoard('logs'), die]
model.fit(X, y, epochs=3, callbacks=callbacks)""")
    assert kernel.value("[len(t.metrics['loss']) for t in s.trials]") == [2, 3]
    assert kernel.value("sorted(map(os.path.basename, glob.glob('logs/train/*')))") == [
        f"s-revision-1-trial-{n}" for n in (0, 1)
    ]


@pytest.mark.parametrize("writer", ["SummaryWriter()", "SummaryWriter('runs/mine')", "shared"])
def test_each_trial_has_a_tensorboard_run_in_torch(kernel, writer):
    kernel.run("import glob, os\nfrom torch.utils.tensorboard import SummaryWriter\nshared = SummaryWriter('runs/all')")
    kernel.run(f"%%trial --workers 2\nk = lt.integer(1, 3)\nwriter = {writer}\nwriter.add_scalar('a', k)\nk")
    assert kernel.value("len({os.path.dirname(each) for each in glob.glob('runs/*/*trial*/events*')})") == 3
    kernel.run("shared.close()")


RESUMING = {
    "lightning": """
def train(rate, how):
    callbacks = [L.callbacks.ModelCheckpoint('out', save_last=True)]
    path = 'last' if how == 'latest' else 'out/last.ckpt' if os.path.exists('out/last.ckpt') else None
    trainer = L.Trainer(max_epochs=3, callbacks=callbacks, logger=False, enable_progress_bar=False)
    trainer.fit(Net(rate), DataLoader(TensorDataset(X, y), 16), DataLoader(TensorDataset(Xv, yv), 32), ckpt_path=path)
""",
    "transformers": """
from transformers.trainer_utils import get_last_checkpoint
def train(rate, how):
    last = get_last_checkpoint('out') if os.path.isdir('out') else None
    arguments = TrainingArguments('out', learning_rate=rate, eval_strategy='epoch', disable_tqdm=True)
    trainer = Trainer(Net(), arguments, train_dataset=rows(X, y), eval_dataset=rows(Xv, yv))
    trainer.train(resume_from_checkpoint=bool(last) if how == 'latest' else last)
""",
}


@pytest.mark.parametrize("how", ["latest", "by its path"])
@pytest.mark.parametrize("name", RESUMING)
def test_a_trainer_never_resumes_from_another_trial(kernel, name, how):
    setup, metric = SETUPS[name]
    kernel.run(setup + RESUMING[name])
    kernel.run(f"s = lt.sweep(train, {{'rate': lt.choice([0.01, 0.02, 0.03]), 'how': {how!r}}}, workers=1)")
    assert kernel.value(f"[len(t.metrics[{metric!r}]) for t in s.trials], s.df.score.nunique()") == ([3] * 3, 3)


def test_calling_a_tokenizer_changes_nothing_but_a_new_token_does(kernel):
    kernel.run("""
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast
words = Tokenizer(models.WordLevel({'[PAD]': 0, 'a': 1}, '[PAD]'))
tok = PreTrainedTokenizerFast(tokenizer_object=words, pad_token='[PAD]')
s = lt.sweep(lambda k: k * len(tok('a')['input_ids']), {'k': lt.uniform(0, 1)}, n=1)""")
    kernel.run("tok(['a', 'a a'], padding=True, truncation=True, max_length=4)\ns.more(1)")
    assert "'tok' changed" in kernel.fails("tok.add_tokens(['b'])\ns.more(1)")
