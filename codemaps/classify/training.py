"""Choosing a training method, checking its options, and giving the model its prior."""

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from codemaps.classify.examples import Examples
from codemaps.classify.gathering import Images, gather, teachable
from codemaps.classify.model import Model
from codemaps.classify.verdicts import as_hits, gather_hits
from codemaps.core.checks import checked_choice, checked_number
from codemaps.errors import InputError

if TYPE_CHECKING:
    from codemaps.collection import Collection

# The first method of each task is its default.
METHODS = {
    "classify": {
        "linear": "classifier.train_classifier",
        "pyramid": "pyramid.train_pyramid",
        "kernel": "patches.prior.train_kernel",
    },
    "segment": {
        "lexes": "lexes.train_lexes",
        "regions": "regions.train_regions",
        "patches": "patches.training.train_patches",
    },
}
_SHARED_WITH_PRIOR = {"client", "workers", "gaussians", "side", "seed"}


def examples_of(
    collection: "Collection", labels: Any, images: Images | None, format: str | None, negative: Any, name: str
) -> Examples:
    from_hits = as_hits(labels) is not None
    if from_hits or (isinstance(labels, Mapping) and any(map(as_hits, labels.values()))):
        if images is not None:
            raise InputError("hits name their own images; leave images= out")
        return gather_hits(collection, {name: labels} if from_hits else labels, negative)
    if negative is not None:
        raise InputError("negative= goes with accepted hits; with labels, the other labelled images are the negatives")
    return gather(collection, labels, images, format)


def train(
    examples: Examples, task: str | None, method: str | None, prior: Any, recall: float | None, options: dict[str, Any]
) -> Model:
    if task is None:
        fitting = [name for name, methods in METHODS.items() if method in methods]
        task = fitting[0] if fitting else "segment" if examples.has_regions else "classify"
    methods = METHODS[checked_choice("task", task, METHODS)]
    method = checked_choice(f"the method for task={task!r}", method or next(iter(methods)), methods)
    if task == "segment" and not examples.has_regions:
        raise InputError("these labels are tags, with no masks or boxes to segment by; train with task='classify'")
    trainer = _trainer(methods[method])
    options = {key: value for key, value in options.items() if value is not None}
    if unknown := sorted(options.keys() - _options_of(trainer)):
        known = ", ".join(sorted(_options_of(trainer) - {"client", "workers"}))
        raise InputError(f"the method {method!r} has no option {unknown[0]!r}; it has {known}")
    if recall is None:  # patch classifiers confuse more classes, so they gain more from a strict prior
        recall = 0.9 if method == "patches" else 0.95
    recall = checked_number("recall", recall, 0.01, 1)
    if isinstance(prior, Model):
        prior.check(examples.collection)
    elif prior == "auto":
        prior = "kernel" if method == "patches" else None
    elif prior is not None:
        checked_choice("prior", prior, ("linear", "kernel"))
    if prior is not None and task != "segment":
        raise InputError("a prior tells a segmenter which classes to look for; leave it out for task='classify'")

    examples = teachable(examples)
    model = trainer(examples, **options)
    return model if prior is None else _with_prior(model, prior, recall, examples, options)


def _with_prior(model: Model, prior: Any, recall: float, examples: Examples, options: dict[str, Any]) -> Model:
    """`prior` is a model, or the method to train one by."""
    if isinstance(prior, Model):
        scores = _scores_of_true_classes(prior, examples) if prior.held_out is None else prior.held_out
    elif not (examples.tags == 0).any():  # every image shows every class, so there is none to reject
        return model
    else:
        trainer = _trainer(METHODS["classify"][prior])
        shared = _SHARED_WITH_PRIOR & _options_of(trainer)
        prior = trainer(examples, **{key: value for key, value in options.items() if key in shared})
        scores = prior.held_out
    if scores is None or not len(scores):  # too few examples to tell what is safe to reject
        return model
    return model.with_prior(prior, min(float(np.quantile(scores, 1 - recall, method="lower")), prior.even_odds))


def _scores_of_true_classes(prior: Model, examples: Examples) -> np.ndarray:
    """For a prior that brings no held-out scores, such as one of the user's own weights."""
    columns = {name: column for column, name in enumerate(examples.classes.values())}
    shared = [column for column, name in enumerate(prior.names) if name in columns]
    if not shared:
        raise InputError(f"the prior knows none of these classes, such as {next(iter(columns))!r}; name them alike")
    scores = np.concatenate([found.scores for _, found in prior.predict_all(examples.collection, examples.ids)])
    return scores[:, shared][examples.tags[:, [columns[prior.names[column]] for column in shared]] > 0]


def _trainer(location: str) -> Callable[..., Model]:
    module, _, name = location.rpartition(".")
    return getattr(import_module(f"codemaps.classify.{module}"), name)


def _options_of(trainer: Callable[..., Model]) -> set[str]:
    return set(list(inspect.signature(trainer).parameters)[1:])
