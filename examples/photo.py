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


def timed_fit(name, model, pixels):
    started = time.perf_counter()
    model.fit(pixels)
    print(
        f"{name:14} {time.perf_counter() - started:6.2f} s   inertia {model.inertia_:.2f}   {model.n_iter_} iterations"
    )
    return model


def main(output, device):
    photo = load_sample_image("china.jpg")
    pixels = photo.reshape(-1, 3).astype(np.float32) / 255
    print(f"china.jpg: {len(pixels):,} pixels into {COLOURS} colours. gpuclust runs its tuned kernels on {device}.")

    with gpuclust.backend.config(device=device, kernels="tuned"):
        started = time.perf_counter()
        gpuclust.KMeans(2, random_state=0).fit(pixels[::100])
        print(f"Kernels ready after {time.perf_counter() - started:.1f} s (compiled once, then cached).\n")
        model = timed_fit("gpuclust", gpuclust.KMeans(COLOURS, random_state=0), pixels)
        timed_fit("  refine=False", gpuclust.KMeans(COLOURS, refine=False, random_state=0), pixels)
    timed_fit("scikit-learn", sklearn.cluster.KMeans(COLOURS, random_state=0), pixels)

    palette = np.rint(model.cluster_centers_ * 255).astype(np.uint8)
    output.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.hstack([photo, palette[model.labels_].reshape(photo.shape)])).save(output)
    print(f"\nBefore and after: {output}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/china.png"), gpuclust.backend.available_devices()[-1])
