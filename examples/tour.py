"""Choose k, find clusters of any shape, look at them, and explain them."""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits, load_wine, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import gpuclust
from gpuclust import plot


def choose_the_number(panels):
    blobs, _ = make_blobs(3000, centers=[[0, 0], [7, 1], [1, 7], [9, 8], [15, 3]], cluster_std=1.1, random_state=0)
    choice = gpuclust.choose_k(blobs, range(2, 11), random_state=0)
    print(f"\nchoose_k on five blobs\n{choice}")
    plot.elbow(choice, ax=next(panels))
    plot.silhouette(choice, ax=next(panels))
    plot.voronoi(choice.best_model, blobs, ax=next(panels))
    plot.silhouette(blobs, choice.best_model.labels_, ax=next(panels))


def follow_the_density(panels):
    moons, _ = make_moons(2000, noise=0.07, random_state=0)
    noisy = np.r_[moons, np.random.default_rng(0).uniform([-1.5, -1], [2.5, 1.5], (150, 2))]
    eps = gpuclust.suggest_eps(noisy, min_samples=10)
    labels = gpuclust.DBSCAN(eps, min_samples=10).fit_predict(noisy)
    print(f"\nDBSCAN on noisy moons, eps={eps:.3f}: {labels.max() + 1} clusters, {np.mean(labels < 0):.0%} noise")
    plot.k_distance(noisy, 10, eps=eps, ax=next(panels))
    plot.clusters(noisy, labels, ax=next(panels))

    mixed, _ = make_blobs(
        2000, centers=[[0, 0], [1.5, 0], [7, 5], [-4, 7]], cluster_std=[0.15, 0.15, 1.5, 0.7], random_state=0
    )
    model = gpuclust.HDBSCAN(40).fit(mixed)
    print(f"HDBSCAN on mixed densities: {model.labels_.max() + 1} clusters, {np.mean(model.labels_ < 0):.0%} noise")
    plot.clusters(mixed, model.labels_, ax=next(panels))
    plot.hierarchy(model, ax=next(panels))


def follow_the_neighbors(panels):
    moons, moon = make_moons(2000, noise=0.07, random_state=0)
    guided = gpuclust.GuidedFuzzyCMeans(2, kernel="diffusion", random_state=0).fit(moons)
    print(f"GF-FCM with the diffusion kernel on moons: ARI {adjusted_rand_score(moon, guided.labels_):.2f}")
    plot.memberships(guided, moons, ax=next(panels))

    images, digits = load_digits(return_X_y=True)
    guided = gpuclust.GuidedFuzzyCMeans(10, passes="auto", random_state=0).fit(images)
    print(f"GF-FCM on digits: ARI {adjusted_rand_score(digits, guided.labels_):.2f}")
    plot.memberships(guided, images, ax=next(panels))

    communities = gpuclust.Leiden(random_state=0).fit(images)
    score = adjusted_rand_score(digits, communities.labels_)
    print(f"Leiden on digits, not told their number: {communities.n_clusters_} clusters, ARI {score:.2f}")
    plot.clusters(images, communities.labels_, ax=next(panels))
    plot.clusters(images, communities.labels_at(n_clusters=5), ax=next(panels))


def segment_and_explain(panels):
    groups, _ = make_blobs(1500, centers=[[0, 0], [3, 2], [-3, 3]], random_state=0)
    tilted = groups @ [[0.6, -0.6], [-0.4, 0.8]]
    plot.ellipses(gpuclust.GaussianMixture(3, random_state=0).fit(tilted), tilted, ax=next(panels))

    customers, _ = make_blobs([900, 200, 100], centers=[[0, 0], [6, 0], [3, 5]], random_state=0)
    territories = gpuclust.KMeans(6, size_max=200, random_state=0).fit_predict(customers)
    print(f"k-means with size_max=200: sizes {np.bincount(territories)}")
    plot.clusters(customers, territories, ax=next(panels)).set_title("6 clusters of 200 samples each")

    wines = load_wine()
    standardised = scale(wines.data)
    tree = gpuclust.AgglomerativeClustering(3).fit(standardised)
    names = [name.removesuffix("_of_diluted_wines") for name in wines.feature_names]
    description = gpuclust.describe(standardised, tree.labels_, original=wines.data, feature_names=names)
    print(f"\nWard's method on wines\n{description}")
    plot.dendrogram(tree, n_leaves=16, ax=next(panels))
    plot.description(description, ax=next(panels))


def main(output):
    figure = Figure(figsize=(16, 16), layout="constrained")
    panels = iter(figure.subplots(4, 4).flat)
    choose_the_number(panels)
    follow_the_density(panels)
    follow_the_neighbors(panels)
    segment_and_explain(panels)

    output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(output, dpi=100)
    print(f"Pictures: {output}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/tour.png"))
