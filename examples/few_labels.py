"""Classify digits from 50 labels: chosen at random, or as k-means representatives and then propagated."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from gpuclust import ClusterLabelPropagation, KMeans

LABELS = 50


@threadpool_limits.wrap(1)  # the classifier's matrices are too small to gain from threads
def measure(seed):
    X, X_test, digits, digits_test = train_test_split(*load_digits(return_X_y=True), random_state=seed)

    def accuracy(y):
        classifier = LogisticRegression(max_iter=5000).fit(X[y >= 0], y[y >= 0])
        return classifier.score(X_test, digits_test), np.mean(y[y >= 0] == digits[y >= 0])

    def labelled(rows):
        return np.where(np.isin(np.arange(len(X)), rows), digits, -1)

    kmeans = KMeans(LABELS, random_state=seed).fit(X)
    chosen = labelled(kmeans.representatives(X))
    inner, whole = (ClusterLabelPropagation(kmeans, keep).fit(X, chosen) for keep in (0.8, 1.0))
    return {
        "50 random labels": accuracy(labelled(np.random.default_rng(seed).choice(len(X), LABELS, replace=False))),
        "50 representatives": accuracy(chosen),
        "propagated to 80% of each cluster": accuracy(inner.transduction_),
        "propagated to whole clusters": accuracy(whole.transduction_),
        "nearest centre or label (predict)": (inner.score(X_test, digits_test), 1.0),
    }


def main(seeds=5):
    runs = [measure(seed) for seed in range(seeds)]
    print(f"{f'Digits, mean of {seeds} splits':36} accuracy  labels right")
    for name in runs[0]:
        accuracy, purity = np.mean([run[name] for run in runs], axis=0)
        print(f"{name:36} {accuracy:8.1%}  {purity:12.1%}")


if __name__ == "__main__":
    main()
