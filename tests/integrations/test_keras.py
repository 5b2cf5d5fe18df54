"""Real TensorFlow, in two kernels: one that has only imported it, and one that has fitted a model."""

import psutil
import pytest
from support.kernel import Kernel

SETUP = """
import keras, numpy as np, tensorflow as tf
from sklearn.datasets import load_digits
X, y = load_digits(return_X_y=True)
X, y = X[:400] / 16, y[:400]
def build(units=16, lr=0.01, optimizer=None):
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(units, "relu"), keras.layers.Dropout(0.1),
                              keras.layers.Dense(10, "softmax")])
    model.compile(optimizer or keras.optimizers.Adam(lr), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
def started():
    from tensorflow.python.eager import context
    return getattr(context._context, "_context_handle", None) is not None
"""
CUSTOM = """
GAIN = 2.0
class Scale(keras.layers.Layer):
    def build(self, shape):
        self.weight = self.add_weight(shape=(), initializer="ones")
    def call(self, inputs):
        return inputs * self.weight * GAIN
def my_loss(truth, guess):
    return keras.losses.sparse_categorical_crossentropy(truth, guess)
def custom():
    model = keras.Sequential([keras.Input((64,)), Scale(), keras.layers.Lambda(lambda v: tf.abs(v) * GAIN),
                              keras.layers.Dense(10, "softmax")])
    model.compile("adam", my_loss)
    return model
"""
SEEDED = "%%trial -n 2 --seed 3 --workers 1\nlr = lt.loguniform(1e-3, 1e-1)\nbuild(512, lr).fit(X, y, epochs=2)"


def kernel_with(folder, code):
    with Kernel(folder) as kernel:
        kernel.run(SETUP + code)
        yield kernel


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    yield from kernel_with(tmp_path_factory.mktemp("imported"), CUSTOM)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    code = "model = build(512)\nmodel.fit(X, y, verbose=0)\nbase = custom()\nbase.fit(X, y, verbose=0)"
    yield from kernel_with(tmp_path_factory.mktemp("fitted"), CUSTOM + code)


def test_the_main_job(fitted):
    execution = fitted.run(
        "%%trial mlp -n 4 --search tpe --workers 2 --minimize val_loss --keep model\n"
        "units = lt.choice([256, 512])\nlr = lt.loguniform(1e-3, 1e-1)\n"
        "model = build(units, lr)\nmodel.fit(X, y, validation_split=0.2, epochs=3)"
    )
    assert (
        execution.stdout == "Trials fork from a clean template, because TensorFlow has already run in this process.\n"
    )
    params, metrics, score = fitted.value("mlp.best.params, mlp.best.metrics, mlp.best.score")
    assert (type(params["units"]), type(params["lr"])) == (int, float)
    assert set(metrics) == {"loss", "accuracy", "val_loss", "val_accuracy"}
    assert metrics["val_loss"][-1] == (2, score)
    assert fitted.value("mlp.best.load('model').evaluate(X[320:], y[320:], verbose=0)[0]") == pytest.approx(score)


def test_both_paths_give_the_same_results(imported, fitted):
    assert imported.run(SEEDED).stdout == ""
    fitted.run(SEEDED)
    curves = "[t.metrics for t in lt.last().trials]"
    assert imported.value(curves) == fitted.value(curves) and [len(each["loss"]) for each in fitted.value(curves)] == [
        2,
        2,
    ]
    assert imported.value("started()") is False


def test_optimizers_as_options_do_not_start_tensorflow_in_the_kernel(imported):
    imported.run(
        "%%trial opt\nfrom keras.optimizers import SGD, Adam\noptimizer = lt.choice([Adam(), SGD(0.1, momentum=0.9)])\n"
        "print(type(optimizer).__name__)\nbuild(optimizer=optimizer).fit(X, y, verbose=0)"
    )
    assert imported.value("[(t.params['optimizer'], t.output) for t in opt.trials], started()") == (
        [("Adam()", "Adam\n"), ("SGD(learning_rate=0.1, momentum=0.9)", "SGD\n")],
        False,
    )


def test_fitted_models_traced_functions_and_datasets_cross(fitted):
    fitted.run(
        "from tensorflow import keras as tf_alias\n"
        "@tf.function\ndef traced(v):\n    return tf.reduce_sum(v) * GAIN if v[0] > 0 else 0.0\n"
        "tensor = tf.ones(3)\ntraced(tensor)\n"
        "data = tf.data.Dataset.from_tensor_slices(np.arange(50)).shuffle(50).map(lambda v: v + 1).batch(50)\n"
        "generated = tf.data.Dataset.from_generator(lambda: [1], output_signature=tf.TensorSpec((), tf.int32))"
    )
    fitted.run(
        "%%trial\nfirst, second = (next(iter(data)).numpy().tolist() for _ in range(2))\ntf_alias.layers.Dense\n"
        "[base.evaluate(X, y, verbose=0), float(traced(tensor)), sum(first), first != second]"
    )
    loss, *rest = fitted.value("lt.last().trials[0].value")
    assert loss == pytest.approx(fitted.value("base.evaluate(X, y, verbose=0)"))
    assert rest == [6, 1275, True]
    assert "The variable 'generated'" in fitted.fails("%%trial\nlist(generated)")


def test_the_clean_path_follows_keras_settings(fitted):
    fitted.run("keras.config.set_floatx('float64')\nkeras.config.set_dtype_policy('mixed_bfloat16')")
    try:
        fitted.run("%%trial\n[keras.config.floatx(), keras.layers.Dense(1).compute_dtype]")
    finally:
        fitted.run("keras.config.set_floatx('float32')\nkeras.config.set_dtype_policy('float32')")
    assert fitted.value("lt.last().trials[0].value") == ["float64", "bfloat16"]


def test_models_and_datasets_are_part_of_the_fingerprint(fitted):
    cell = "%%trial frozen\nx = lt.choice([1])\nlen(twin.weights) + len(list(rows))"
    make = (
        "twin = custom()\ntwin.set_weights(base.get_weights())\n"
        "rows = tf.data.Dataset.from_tensor_slices(y{}).shuffle(9).batch(99)"
    )
    fitted.run(make.format(""))
    fitted.run(cell)
    fitted.run(make.format(""))
    assert "revision" not in fitted.run(cell).stdout
    fitted.run(make.format(" + 1") + "\ntwin.weights[0].assign(5.0)")
    assert "because 'twin' and 'rows' changed" in fitted.run(cell).stdout


def test_the_score_is_that_of_the_restored_epoch(imported):
    imported.run(
        "%%trial\nstop = keras.callbacks.EarlyStopping(mode='max', patience=2, restore_best_weights=True)\n"
        "build().fit(X, y, validation_split=0.2, epochs=9, callbacks=[stop], verbose=0);"
    )
    score, curve = imported.value("lt.last().trials[0].score, lt.last().trials[0].metrics['val_loss']")
    assert len(curve) == 3 and score == curve[0][1] != curve[-1][1]


def test_steps_go_on_across_fits_and_a_shared_checkpoint_needs_no_warning(imported):
    warned = imported.run(
        "%%trial --workers 2\nx = lt.choice([1, 2])\nmodel = build()\nfor fold in range(2):\n"
        "    model.fit(X, y, epochs=2, callbacks=[keras.callbacks.ModelCheckpoint('same.weights.h5', monitor='loss',\n"
        "        save_weights_only=True, save_best_only=True, initial_value_threshold=-1)])"
    ).stderr
    assert imported.value("[step for step, _ in lt.last().best.metrics['loss']]") == [0, 1, 2, 3]
    assert "the score is loss of the training rows at step 3, the last" in imported.value("repr(lt.last())")
    assert not warned


def test_a_long_epoch_shows_its_progress(imported):
    imported.run(
        "%%trial slow --background\nimport time\n"
        "build().fit(X, y, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: "
        "time.sleep(1))])"
    )
    imported.run("while not slow._state.trials[0].run.live.progress: assert not slow.wait(0.05)")
    assert imported.value("slow._state.trials[0].run.live.progress.text").startswith("epoch 1/1, batch 1/13, loss ")
    imported.run("slow.stop()")


def test_pruning_needs_no_code(imported):
    imported.run("good = [{'lr': rate} for rate in (0.01, 0.011, 0.012, 1e-6)]")
    imported.run(
        "%%trial -n 4 --prune --start-from good --workers 1\nlr = lt.loguniform(1e-6, 0.1)\n"
        "build(lr=lr).fit(X, y, epochs=6)"
    )
    status, curve = imported.value("lt.last().trials[3].status, lt.last().trials[3].metrics['loss']")
    assert status == "pruned" and 0 < len(curve) < 4


def test_tensorflow_gets_its_share_of_cores_and_its_errors_read_oom(imported):
    imported.run(
        "%%trial --workers 64\nx = lt.integer(1, 2)\ntf.ones(9) + 1\nimport os\n"
        "int(os.environ['TF_NUM_INTRAOP_THREADS'])"
    )
    assert imported.value("lt.last().best.score == max(1, len(__import__('os').sched_getaffinity(0)) // 2)")
    assert imported.value("lt.run(lambda: tf.random.normal((2**20, 2**20))).status") == "oom"


def test_a_leak_is_placed_in_its_phase_and_a_healthy_fit_has_none(imported):
    imported.run(
        "%%trial --memory 2GB\nphase = lt.choice(['on_epoch_begin', 'on_test_batch_end', 'on_predict_end'])\n"
        "held = []\n"
        "callback = keras.callbacks.Callback()\n"
        "setattr(callback, phase, lambda *_, **__: held.append(np.ones(2_500_000)))\n"
        "build().fit(X, y, validation_split=0.05, epochs=12, callbacks=[callback], verbose=0)"
    )
    training, validation, healthy = imported.value("[str(t.leak) for t in lt.last().trials]")
    assert (
        training.startswith("+20")
        and "MB an epoch, in training and not in validation; reaches the cap in about" in training
    )
    assert "in validation and not in training" in validation and healthy == "None"


@pytest.mark.slow
def test_keras_first_imported_in_the_cell_and_a_custom_model_in_a_new_kernel(imported, new_kernel):
    imported.run(
        "%%trial kept --keep model\nmodel = custom()\nmodel.fit(X, y, verbose=0)\nmodel.evaluate(X, y, verbose=0)"
    )
    kernel = new_kernel()
    kernel.run(
        "%%trial\nimport os\nos.environ['KERAS_BACKEND'] = 'tensorflow'\nimport keras, numpy as np\n"
        "model = keras.Sequential([keras.layers.Dense(1)])\nmodel.compile('sgd', 'mse')\n"
        "model.fit(np.ones((4, 2)), np.ones(4), epochs=2)"
    )
    assert kernel.value("len(lt.last().best.metrics['loss']), 'keras' in __import__('sys').modules") == (2, False)
    kernel.run(f"best = lt.load('kept', {str(imported.folder / '.labtrials')!r}).best\nmodel = best.load('model')")
    kernel.run("from sklearn.datasets import load_digits\nX, y = load_digits(return_X_y=True)")
    loss, score = kernel.value("model.evaluate(X[:400] / 16, y[:400], verbose=0), best.score")
    assert loss == pytest.approx(score)


def test_the_template_is_started_as_soon_as_the_kernel_turns_unsafe(new_kernel):
    kernel = new_kernel()
    kernel.run("import polars")
    assert psutil.Process(kernel.pid).children() == []
    kernel.run("polars.DataFrame({'a': [2, 1]}).lazy().sort('a').collect()")
    (template,) = psutil.Process(kernel.pid).children()
    kernel.run("%%trial\nimport psutil\n[each.pid for each in psutil.Process().parents()]")
    assert template.pid in kernel.value("lt.last().trials[0].value")


def test_a_metric_that_a_callback_adds_is_tracked(imported):
    imported.run(
        "%%trial --maximize val_f1\nclass F1(keras.callbacks.Callback):\n"
        "    def on_epoch_end(self, epoch, logs): logs['val_f1'] = epoch / 4\n"
        "build().fit(X, y, epochs=3, verbose=0, callbacks=[F1()]);"
    )
    assert imported.value("lt.last().best.metrics['val_f1']") == [(0, 0), (1, 0.25), (2, 0.5)]


SUBCLASSED = """
class Net(keras.Model):
    def __init__(self, activation="relu", units=8, depth=1):
        super().__init__()
        self.hidden = [keras.layers.Dense(units, activation) for _ in range(depth)]
        self.out, self.gain, self.noise = keras.layers.Dense(1), 1.0, tf.random.normal((64,))
        self.traced = tf.function(self.call)
    def call(self, x):
        x = x + self.noise
        for layer in self.hidden: x = layer(x)
        self.last_hidden = x
        return self.out(x) * self.gain
def trained(*args, inside=False, **kwargs):
    net = Net(*args, **kwargs)
    net.gain = 3.0
    model = keras.Sequential([keras.Input((64,)), net]) if inside else net
    model.compile("sgd", "mse")
    model.fit(X[:32], y[:32], verbose=0)
    return model
def total(model): return float(np.sum(model(X[:32].astype("float32"))))
"""


@pytest.mark.parametrize("arguments", ["'tanh', 5, depth=2", "activation=keras.activations.tanh, inside=True"])
def test_a_subclassed_model_is_kept_as_it_was_trained(fitted, arguments):
    fitted.run(SUBCLASSED)
    fitted.run(f"%%trial --keep model,models\nmodel = trained({arguments})\nmodels = [model]\ntotal(model)")
    fitted.run("best = lt.last().best\nkept = [best.load('model'), best.load('models')[0]]")
    assert fitted.value("[*map(total, kept)]") == pytest.approx([fitted.value("best.score")] * 2, abs=1e-4)
    assert fitted.value("any(type(layer) is Net for layer in [kept[0], *kept[0].layers])")


def test_it_comes_back_in_a_result_of_fmin(fitted):
    fitted.run(SUBCLASSED + "import hyperopt\nresults = hyperopt.Trials()")
    fitted.run(
        "lt.fmin(lambda k: {'status': 'ok', 'model': (m := trained('tanh', k)), 'loss': total(m)}, "
        "hyperopt.hp.choice('k', [3]), max_evals=1, trials=results)"
    )
    assert fitted.value("total(results.results[0]['model'])") == pytest.approx(fitted.value("results.losses()[0]"))


def test_one_of_the_kernels_crosses_as_it_is_or_is_refused(fitted):
    fitted.run(SUBCLASSED + "net, wide = trained('tanh'), trained(units=5)")
    fitted.run("%%trial\ntotal(net)")
    assert fitted.value("lt.last().best.score") == pytest.approx(fitted.value("total(net)"))
    fitted.run("net.hidden[0].activation = keras.activations.relu")
    assert "'net' changed" in fitted.fails("lt.last().more(1)")
    refusal = fitted.fails("%%trial\ntotal(wide)")
    assert "The variable 'wide'" in refusal and "Give Net a get_config" in refusal


def test_one_whose_own_config_would_build_another_model_is_not_saved(fitted):
    fitted.run(SUBCLASSED + "Net.get_config = lambda self: {}")
    assert "would come back with other layers" in fitted.run("%%trial --keep model\nmodel = trained(depth=2)\n1").stderr
    assert "Give Net a get_config" in fitted.fails("lt.last().best.load('model')")


def test_a_kernel_without_a_gpu_hides_none_from_a_cluster(new_kernel):
    kernel = new_kernel(CUDA_VISIBLE_DEVICES="")
    kernel.run(
        "import tensorflow as tf\nfrom unittest import mock\nfrom labtrials.integrations.tensorflow import TensorFlow"
    )
    kernel.run(
        "tf.ones(1)\nsettings = TensorFlow().read_settings(tf, bool)\n"
        "TensorFlow().write_settings(there := mock.Mock(), settings)"
    )
    assert kernel.value("there.config.set_visible_devices.call_count") == 0


@pytest.mark.slow
def test_keras_on_torch_leaves_tensorflow_alone_and_is_seeded(new_kernel):
    kernel = new_kernel(KERAS_BACKEND="torch")
    kernel.run("import keras, sys\ndef draw(): return ['tensorflow' in sys.modules, float(keras.random.uniform(()))]")
    first, second, other = kernel.value("[lt.run(draw, seed=seed).value for seed in (1, 1, 2)]")
    assert first == second != other and first[0] is kernel.value("'tensorflow' in sys.modules")


@pytest.mark.parametrize(
    "split",
    ["rows.take(300), rows.skip(300)", "(rows.filter(lambda a, b, k=k: (b % 2 == 0) == k) for k in (True, False))"],
)
def test_two_parts_of_one_dataset_are_not_taken_for_the_same_rows(imported, split):
    imported.run(
        f"%%trial parts\nrows = tf.data.Dataset.from_tensor_slices((X, y))\ntrain, valid = {split}\n"
        "build().fit(train.batch(100), validation_data=valid.batch(100), verbose=0);"
    )
    assert "the score is val_loss at epoch 0" in imported.value("repr(parts)")
