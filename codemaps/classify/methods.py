"""The methods of `Index` that train, sweep and evaluate. They import on use, so that a search pays nothing for them."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from codemaps.core.checks import checked_choice, checked_integer
from codemaps.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

    from codemaps.classify.evaluation import Evaluation
    from codemaps.classify.gathering import Images
    from codemaps.classify.model import Model
    from codemaps.classify.sweep import Sweep, Sweeps
    from codemaps.collection import Collection


class ClassifyMethods:
    if TYPE_CHECKING:

        @property
        def collection(self) -> Collection: ...

    def train(
        self,
        labels: Any = None,
        task: str | None = None,
        *,
        images: "Images | None" = None,
        format: str | None = None,
        method: str | None = None,
        prior: "Model | str | None" = "auto",
        recall: float | None = None,
        negative: Any = None,
        name: str = "match",
        weights: Any = None,
        bias: ArrayLike = 0,
        classes: Sequence[str] | Mapping[int, str] | None = None,
        **options: Any,
    ) -> "Model":
        """Learn from the stored codemaps of labelled images.

        `labels` is a file or folder, a dict by image path, accepted hits of the class `name`, or a dict of hits by
        class; `negative` takes rejected hits. `task` is "segment" (the default where labels have regions) or
        "classify". `images` limits training to some paths, names or folders, or to those that a file lists.
        A `prior` (a model, "linear" or "kernel") rejects absent classes before segmenting, keeping `recall` of the
        present ones. `options` go to the `method`: `estimator=`, `workers=` and `client=` among them.
        Or give no labels but (classes, D) `weights` of your own, with a `bias` and the names of the `classes`.
        """
        from codemaps.classify import training

        collection = self.collection
        if isinstance(labels, np.ndarray) and weights is None:
            labels, weights = None, labels
        if (labels is None) == (weights is None):
            raise InputError("give either labels to learn from, or weights= of your own")
        if weights is None:
            if classes is not None:
                raise InputError("classes= names the rows of weights=; labels bring their own classes")
            examples = training.examples_of(collection, labels, images, format, negative, name)
            return training.train(examples, task, method, prior, recall, options)
        from codemaps.classify.linear import LinearModel, check_dims

        if options or method or images is not None or negative is not None or prior not in ("auto", None):
            raise InputError("weights of your own are used as they are; give only task=, bias= and classes= with them")
        segments = checked_choice("task", task or "classify", training.METHODS) == "segment"
        model = LinearModel(
            weights=weights, bias=bias, classes=classes, encoder=collection.digest, labels_every_lex=segments
        )
        if len(collection.snapshot):
            check_dims(model.weights, collection.snapshot.read(collection.snapshot.ids()[:1]))
        return model

    def sweep(
        self,
        model: "Model | str | os.PathLike | None" = None,
        name: str | None = None,
        *,
        images: "Images | None" = None,
        keep: int | None = None,
        overwrite: bool = False,
        workers: int | None = None,
        client: "Client | str | None" = None,
    ) -> "Sweep":
        """Run a model, or a model's file, over the collection or some `images`, and store the results under `name`.

        It commits as it goes and skips the images that the sweep holds, so the same call resumes or catches up after
        an `add`; the name alone will do for that. Each image keeps the scores of its `keep` leading classes (32).
        """
        from codemaps.classify.gathering import chosen_ids
        from codemaps.classify.sweeping import run_sweep

        collection = self.collection
        if model is None and name is None:
            raise InputError("give a model to sweep with, or the name of a sweep to bring up to date")
        model = self.sweeps[str(name)].model if model is None else _as_model(model)
        ids = collection.snapshot.ids() if images is None else chosen_ids(collection, images)
        return self.sweeps[run_sweep(collection, model, name, ids, keep, overwrite, client, workers)]

    @property
    def sweeps(self) -> "Sweeps":
        from codemaps.classify.sweep import Sweeps

        return Sweeps(lambda: self.collection)

    def evaluate(
        self,
        labels: Any,
        subject: "Sweep | Model | str | os.PathLike | None" = None,
        *,
        images: "Images | None" = None,
        format: str | None = None,
        queries: int = 3,
    ) -> "Evaluation":
        """Measure a sweep, a model, or either's name against labels: mAP, and mIoU for a segmenter.

        Without a subject it measures search, by up to `queries` labelled examples of each class.
        """
        from codemaps.classify.answers import fresh_answers
        from codemaps.classify.gathering import gather
        from codemaps.classify.model_quality import evaluate_model
        from codemaps.classify.search_quality import evaluate_search
        from codemaps.classify.sweep import Sweep

        collection = self.collection
        examples = gather(collection, labels, images, format)
        if subject is None:
            return evaluate_search(examples, self.search, checked_integer("queries", queries, 1, 10**6))  # type: ignore[attr-defined]
        if isinstance(subject, str) and (subject in self.sweeps or not Path(subject).expanduser().exists()):
            subject = self.sweeps[subject]
        if isinstance(subject, Sweep):
            return evaluate_model(examples, subject.model, subject.answers)
        model = _as_model(subject)
        model.check(collection)
        return evaluate_model(examples, model, partial(fresh_answers, collection, model))


def _as_model(model: Any) -> "Model":
    from codemaps.classify.model import Model, load_model

    if not isinstance(model, Model | str | os.PathLike):
        raise InputError(f"give a model from train() or its file, not {type(model).__name__}")
    return model if isinstance(model, Model) else load_model(model)
