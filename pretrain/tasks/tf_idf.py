"""The baseline that needs no encoder: TF-IDF features under logistic regression."""

from sklearn.feature_extraction.text import TfidfVectorizer

from pretrain.metrics import Metrics
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.linear import fitted_examples, linear_predictions

_PENALTY = 0.1
_MOST_WEIGHTS = 2_000_000


def tf_idf_scores(task: Task) -> Metrics:
    """Score the baseline on the validation examples."""
    features_of = task.tf_idf_features
    vectoriser = TfidfVectorizer(
        analyzer=lambda features: features,
        sublinear_tf=True,
        max_features=_MOST_WEIGHTS // len(task.labels),
    )
    examples = fitted_examples(task)
    train = vectoriser.fit_transform(row for each in examples for row in features_of(each))
    scored = vectoriser.transform(row for each in task.validation for row in features_of(each))
    return task.scores(linear_predictions(task, examples, train, scored, _PENALTY))
