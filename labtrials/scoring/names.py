"""What the name of a metric says, where nothing better is known."""

import functools
import re

from labtrials.core.measurements import Data, Measurement, Role

_WORD = re.compile(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*|\d+")


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_HIGHER_IS_BETTER = _set_of(
    "acc accs accuracy accuracies auc aucs aucpr auroc auprc prauc roc f1 fbeta r2 rsquared precision recall "
    "sensitivity specificity iou miou jaccard dice map ndcg mrr mcc matthews kappa qwk bleu rouge rouge1 rouge2 "
    "psnr ssim pearson pearsonr spearman spearmanr correlation silhouette similarity reward rewards"
)
_LOWER_IS_BETTER = _set_of(
    "loss losses logloss mlogloss error errors err merror mse rmse mae mape smape msle rmsle l1 l2 nll nloglik "
    "crossentropy deviance hinge huber pinball brier perplexity ppl wer cer misclassification"
)
_REVERSED_OR_DERIVED = _set_of("neg negative negated minus inv inverse gap diff delta drop std var time weight lambda")
_DATA: dict[str, Data] = {
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev", "holdout", "oof", "cv"), "validation"),
    **dict.fromkeys(("train", "training", "learn"), "training"),
    "test": "test",
}
_BESIDE_A_WHOLE_LOSS = _set_of("total epoch avg average mean dataloader idx").union(_DATA)
_TERMS_OF_A_LOSS = _set_of("kl kld reg regularization regularisation penalty aux auxiliary commitment sparsity")


@functools.lru_cache(4096)
def words_of(name: str) -> tuple[str, ...]:
    name = re.sub("IoU|io_u", "Iou", name).replace("mAP", "map")
    return tuple(word.lower() for word in _WORD.findall(name))


def direction_of(name: str) -> bool | None:
    """True if more is better, False if less is, and None if the name does not tell."""
    words = words_of(name)
    if not _REVERSED_OR_DERIVED.isdisjoint(words) or words[:1] == ("1",):
        return None
    if not _LOWER_IS_BETTER.isdisjoint(words):  # It goes first, since a dice loss is a loss.
        return False
    return None if _HIGHER_IS_BETTER.isdisjoint(words) else True


def data_of(name: str) -> Data:
    return next((_DATA[word] for word in words_of(name) if word in _DATA), "unknown")


def is_a_loss(name: str) -> bool:
    return "loss" in words_of(name)


def role_of(name: str) -> Role:
    words = {word for word in words_of(name) if not word.isdigit()} - _BESIDE_A_WHOLE_LOSS
    if words == {"loss"}:
        return "loss"
    return "metric" if _TERMS_OF_A_LOSS.isdisjoint(words) else "part"


def by_its_name(name: str, value: float) -> Measurement:
    return Measurement(value, data_of(name), role_of(name), direction_of(name))
