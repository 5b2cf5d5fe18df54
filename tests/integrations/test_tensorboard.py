"""What a loop writes for TensorBoard is tracked."""

import labtrials as lt


def test_a_summary_writer():
    def train():
        import torch
        from torch.utils.tensorboard import SummaryWriter

        writer, apart = SummaryWriter("runs/test_3"), SummaryWriter("runs/val")
        for step in (0, 10):
            writer.add_scalar("loss", torch.tensor(1.0), step)
            apart.add_scalar("loss", 20.0 - step, global_step=step)
            writer.add_scalars("size", {"a": 1, "b": 2}, step)
            lt.log(rate=step)
            writer.add_scalar("rate", -1, step)

    trial = lt.run(train)
    assert (trial.score, trial.metrics["val/loss"]) == (10, [(0, 20), (10, 10)])
    assert (set(trial.metrics), trial.metrics["rate"]) == (
        {"loss", "val/loss", "size/a", "size/b", "rate"},
        [(0, 0), (1, 10)],
    )


def test_tensorflows_summaries():
    def train():
        import keras
        import numpy as np
        import tensorflow as tf

        model = keras.Sequential([keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(np.ones((4, 1)), np.ones(4), verbose=0, callbacks=[keras.callbacks.TensorBoard("keras")])
        writers = {split: tf.summary.create_file_writer(f"logs/{split}") for split in ("train", "test")}
        for step in range(2):
            for offset, writer in enumerate(writers.values()):
                with writer.as_default():
                    tf.summary.scalar("error", tf.constant(offset + 0.5), step=step)
                    tf.function(lambda: tf.summary.scalar("traced", 1.0, step=0))()

    trial = lt.run(train)
    assert (trial.score, set(trial.metrics)) == (1.5, {"loss", "train/error", "test/error"})
