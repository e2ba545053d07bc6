"""Fuzzy c-means and the guided filter: speed, and accuracy against known classes."""

import warnings
from functools import partial

import numpy as np
from scipy.ndimage import median_filter, zoom
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale

from bench.measure import lead, race, target
from bench.workloads import FUZZY, FUZZY_ITERATIONS, GUIDED, mixture, random_start, topics
from gpuclust import FuzzyCMeans, GuidedFuzzyCMeans, KMeans

SEEDS = range(5)
NOISE_LEVELS = 15, 30, 50
METHODS = {
    "k-means": partial(KMeans, n_init=5),
    "FCM": FuzzyCMeans,
    "GF-FCM": GuidedFuzzyCMeans,
    "averaging=0": partial(GuidedFuzzyCMeans, averaging=0),
    'passes="auto"': partial(GuidedFuzzyCMeans, passes="auto"),
    "weighted": partial(GuidedFuzzyCMeans, weighted=True),
    "rbf": partial(GuidedFuzzyCMeans, kernel="rbf"),
    "weighted rbf": partial(GuidedFuzzyCMeans, weighted=True, kernel="rbf"),
    "diffusion": partial(GuidedFuzzyCMeans, kernel="diffusion"),
    "weighted diffusion": partial(GuidedFuzzyCMeans, weighted=True, kernel="diffusion"),
}


def plain():
    import skfuzzy

    warnings.simplefilter("ignore", ConvergenceWarning)
    X, k = mixture(*FUZZY), FUZZY[2]
    start = random_start(X, k) + 0.01

    def ours(m):
        return FuzzyCMeans(k, m, init=start, max_iter=FUZZY_ITERATIONS, tol=0).fit(X).cluster_centers_

    def theirs(m, memberships):
        return skfuzzy.cmeans(X.T, k, m, error=0, maxiter=FUZZY_ITERATIONS, init=memberships)[0]

    def compare(_, theirs, ours):
        return np.abs(theirs - ours).max() < 1e-4, f"centres within {np.abs(theirs - ours).max():.0e}"

    for m, goal in (2, 8), (1.3, 5):
        shares = cdist(start, X) ** (-2 / (m - 1))  # it starts from memberships
        contenders = {"gpuclust": partial(ours, m), "scikit-fuzzy": partial(theirs, m, shares / shares.sum(axis=0))}
        target(
            "lead", lead(race(f"fuzzy c-means {len(X):,} x {X.shape[1]}, m={m}", contenders, compare)), at_least=goal
        )


def default_fits(files=()):
    """Whole default fits beside that of `KMeans`. `files` are .npy files of embeddings to use instead."""

    def describe(_, model, __):
        return True, f"{model.n_iter_} iterations" + (
            f", objective {model.objective_:.7g}" if hasattr(model, "objective_") else ""
        )

    inputs = {name: np.load(name) for name in files} or {"made embeddings": topics(12_000, 384, 60)[0]}
    for name, X in inputs.items():
        X = (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)
        for make, rows, k in (FuzzyCMeans, X, 60), (GuidedFuzzyCMeans, X[:5000], 77):
            contenders = {each.__name__: partial(each(k, random_state=0).fit, rows) for each in (make, KMeans)}
            runs = race(f"{name}, {len(rows):,} x {rows.shape[1]}, k={k}", contenders, describe)
            target("time over k-means'", 1 / lead(runs), at_most=10)


def guided():
    def fit(X):
        return GuidedFuzzyCMeans(10, random_state=0).fit(X)

    def describe(_, result, __):
        return True, f"{result.n_iter_} iterations" if hasattr(result, "n_iter_") else ""

    X = mixture(*GUIDED)
    contenders = {
        "GF-FCM": partial(fit, X),
        "scikit-learn's search": lambda: NearestNeighbors(n_neighbors=11).fit(X).kneighbors(X),
    }
    target(
        "time over the search's", 1 / lead(race(f"GF-FCM {len(X):,} x {X.shape[1]}", contenders, describe)), at_most=2
    )

    contenders = {f"{n:,} rows": partial(fit, mixture(n, 3, 10)) for n in (100_000, 1_000_000)}
    small, large = race("GF-FCM on 3 features, 10 clusters", contenders, describe).values()
    target("time for ten times the rows", large.seconds / small.seconds, at_most=15)
    target("GB", large.megabytes / 1000, at_most=2)


def images():
    import skimage.data
    from skimage.restoration import denoise_tv_chambolle

    def segments(image, k):
        return FuzzyCMeans(k, random_state=0).fit_predict(image.reshape(-1, 3))

    def guided_segments(image, k, radius=None):
        return GuidedFuzzyCMeans(k, grid=image.shape[:2], radius=radius, random_state=0).fit_predict(
            image.reshape(-1, 3)
        )

    def with_noise(image, level):
        return np.clip(image + np.random.default_rng(0).normal(0, level, image.shape), 0, 255).astype(np.float32)

    print("\nAdjusted Rand index against FCM on the clean photograph, k=5, by the noise's standard deviation.")
    print("Each cell has GF-FCM, FCM after total-variation denoising, and FCM after a 3 x 3 median.")
    photos = {name: datasets.load_sample_image(f"{name}.jpg") for name in ("china", "flower")}
    photos |= {name: getattr(skimage.data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket")}
    photos["tissue"] = skimage.data.immunohistochemistry()
    photos["motorcycle"] = skimage.data.stereo_motorcycle()[0]
    scores = []
    for name, photo in photos.items():
        score = partial(adjusted_rand_score, segments(photo.astype(np.float32), 5))
        for level in NOISE_LEVELS:
            noisy = with_noise(photo, level)
            cleaned = denoise_tv_chambolle(noisy, weight=0.8 * level, channel_axis=-1), median_filter(noisy, (3, 3, 1))
            scores.append([score(guided_segments(noisy, 5)), *(score(segments(image, 5)) for image in cleaned)])
        cells = (", ".join(f"{value:.2f}" for value in cell) for cell in scores[-len(NOISE_LEVELS) :])
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    ours, total_variation, median = np.transpose(scores)
    print(f"Means: {ours.mean():.3f}, {total_variation.mean():.3f}, {median.mean():.3f}")
    print(f"GF-FCM beats total variation in {np.sum(ours > total_variation)} of {len(ours)} trials.")
    target("mean gain over total variation", np.mean(ours - total_variation), at_least=0)

    photo = photos["flower"].astype(np.float32)
    frame = with_noise(zoom(photo, (1080 / photo.shape[0], 3, 1), order=1), 25)
    contenders = {f"radius {radius}": partial(guided_segments, frame, 8, radius) for radius in (2, 20)}
    contenders["plain FCM"] = partial(segments, frame, 8)
    runs = race("1920 x 1080 in 8 segments", contenders, lambda *_: (True, ""))
    target("GB", runs["radius 2"].megabytes / 1000, at_most=1)


def labelled_sets():
    def standardised(load):
        X, classes = load(return_X_y=True)
        return scale(X), classes

    X, groups = datasets.make_blobs(1000, 4, centers=5, random_state=0)
    return {
        "iris": datasets.load_iris(return_X_y=True),
        "wine": standardised(datasets.load_wine),
        "breast cancer": standardised(datasets.load_breast_cancer),
        "digits": datasets.load_digits(return_X_y=True),
        "moons": datasets.make_moons(1000, noise=0.06, random_state=0),
        "circles": datasets.make_circles(1000, noise=0.05, factor=0.4, random_state=0),
        "noisy blobs": (np.c_[scale(X), np.random.default_rng(0).standard_normal((1000, 40))], groups),
    }


def accuracy():
    warnings.simplefilter("ignore", ConvergenceWarning)
    sets, scores = labelled_sets(), {}
    print(f"\nAdjusted Rand index, mean of {len(SEEDS)} seeds\n| | {' | '.join(sets)} |")
    for method, make in METHODS.items():
        for name, (X, classes) in sets.items():
            labelings = (make(len(set(classes)), random_state=seed).fit_predict(X) for seed in SEEDS)
            scores[method, name] = np.mean([adjusted_rand_score(classes, labels) for labels in labelings])
        print(f"| {method} | {' | '.join(f'{scores[method, name]:.2f}' for name in sets)} |", flush=True)
    target("digits by default", scores["GF-FCM", "digits"], at_least=0.72)
    target('digits with passes="auto"', scores['passes="auto"', "digits"], at_least=0.72)
    target("moons with the diffusion kernel", scores["diffusion", "moons"], at_least=0.9)
