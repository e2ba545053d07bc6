"""Reduce a photograph to 64 colours, beside scikit-learn."""

import sys
import time
from pathlib import Path

import numpy as np
import sklearn.cluster
from PIL import Image
from sklearn.datasets import load_sample_image

import gpuclust

COLOURS = 64


def timed_fit(model, pixels):
    started = time.perf_counter()
    return model.fit(pixels), time.perf_counter() - started


def main(output, device):
    photo = load_sample_image("china.jpg")
    pixels = photo.reshape(-1, 3).astype(np.float32) / 255

    with gpuclust.backend.config(device=device):
        started = time.perf_counter()
        gpuclust.KMeans(COLOURS, max_iter=2, random_state=0).fit(pixels)
        loading = time.perf_counter() - started
        model, ours = timed_fit(gpuclust.KMeans(COLOURS, random_state=0), pixels)
    peer, theirs = timed_fit(sklearn.cluster.KMeans(COLOURS, random_state=0), pixels)

    print(
        f"china.jpg in {COLOURS} colours: gpuclust is {theirs / ours:.1f} times as fast as scikit-learn, on {device}."
    )
    print(f"  gpuclust     {ours:6.2f} s   inertia {model.inertia_:.2f}")
    print(f"  scikit-learn {theirs:6.2f} s   inertia {peer.inertia_:.2f}")
    print(
        f"  Before that, a warm-up took {loading:.1f} s to compile gpuclust's kernels, or to load them from the cache."
    )

    palette = np.rint(model.cluster_centers_ * 255).astype(np.uint8)
    output.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.hstack([photo, palette[model.labels_].reshape(photo.shape)])).save(output)
    print(f"\nBefore and after: {output}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/china.png"), gpuclust.backend.available_devices()[-1])
