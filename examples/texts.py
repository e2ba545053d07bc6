"""Topics and near-duplicates among texts. The texts are docstrings from Python's own library."""

import inspect
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import gpuclust
from gpuclust import plot

MODULES = "asyncio calendar cmath decimal logging math os shutil socket statistics tarfile threading zipfile"
TOPICS = 7


def docstrings():
    """Each different docstring, and the name of a function that has it."""
    found = {}
    for module in map(import_module, MODULES.split()):
        for owner in (module, *(value for _, value in inspect.getmembers(module, inspect.isclass))):
            for name, value in vars(owner).items():
                if inspect.isroutine(value) and value.__doc__ and not name.startswith("_"):
                    found.setdefault(value.__doc__, f"{owner.__name__}.{name}")
    return list(found), list(found.values())


def main(output):
    texts, names = docstrings()
    vectorizer = TfidfVectorizer(stop_words="english", min_df=2)
    X = vectorizer.fit_transform(texts)  # sparse, and it stays so
    words = vectorizer.get_feature_names_out()

    model = gpuclust.KMeans(TOPICS, metric="cosine", random_state=0).fit(X)
    print(f"{len(texts):,} texts in {TOPICS} topics, each with its main words and its most typical text:")
    topics = [", ".join(words[np.argsort(-center)[:3]]) for center in model.cluster_centers_]
    for topic, size, typical in zip(topics, np.bincount(model.labels_), model.representatives(X), strict=True):
        print(f"  {size:4}  {topic:36} {names[typical]}")

    (filled,) = np.nonzero(X.getnnz(axis=1) >= 5)  # very short texts agree by chance
    close = gpuclust.NearestNeighbors(radius=0.05, metric="cosine").fit(X[filled]).radius_neighbors_graph().tocoo()
    pairs = [(a, b) for a, b in zip(filled[close.row], filled[close.col], strict=True) if a < b]
    print(f"\n{len(pairs)} pairs of near-duplicates, such as:")
    for a, b in pairs[:5]:
        print(f"  {names[a]} and {names[b]}")

    axes = plot.clusters(gpuclust.PCA(2).fit_transform(X), np.array(topics)[model.labels_])
    output.parent.mkdir(parents=True, exist_ok=True)
    axes.figure.savefig(output, bbox_inches="tight")
    print(f"\nThe topics on the first two principal components: {output}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/texts.png"))
