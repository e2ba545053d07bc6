"""Segment a noisy photograph, with and without its grid."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.metrics import adjusted_rand_score

from gpuclust import FuzzyCMeans, GuidedFuzzyCMeans

SEGMENTS, NOISE = 4, 35


def main(output):
    photo = load_sample_image("flower.jpg")
    noisy = np.clip(photo + np.random.default_rng(0).normal(0, NOISE, photo.shape), 0, 255).astype(np.uint8)
    clean = FuzzyCMeans(SEGMENTS, random_state=0).fit_predict(photo.reshape(-1, 3))

    print(f"flower.jpg with noise of {NOISE} levels, in {SEGMENTS} segments. Agreement with the clean photograph's:")
    panels = [noisy]
    for model in FuzzyCMeans(SEGMENTS), GuidedFuzzyCMeans(SEGMENTS, grid=photo.shape[:2]):
        labels = model.set_params(random_state=0).fit_predict(noisy.reshape(-1, 3))
        print(f"  {type(model).__name__:18} {adjusted_rand_score(clean, labels):.2f}")
        panels.append(np.rint(model.cluster_centers_).astype(np.uint8)[labels].reshape(photo.shape))

    output.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.hstack(panels)).save(output)
    print(f"\nThe noisy photograph and both segmentations: {output}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/segments.png"))
