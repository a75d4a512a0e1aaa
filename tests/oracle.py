"""The tissue paper, written plainly with scikit-image, SciPy and scikit-learn. The tuned code must agree with it."""

import warnings

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import color, feature, morphology

from wsi_engine.imaging.stains import REFERENCE_STAIN
from wsi_engine.models.texture_descriptors import DESCRIPTORS, VARIANCE_EDGES

GRAY = np.array([0.299, 0.587, 0.114])


def separate(rgb, stain):
    lab = (color.rgb2lab(rgb) - stain.mean) / stain.sd * REFERENCE_STAIN.sd + REFERENCE_STAIN.mean
    with warnings.catch_warnings(action="ignore"):
        normalized = np.rint(color.lab2rgb(lab) * 255).astype(np.uint8)
    vectors = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0, 0, 0]])
    vectors[2] = np.cross(vectors[0], vectors[1])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    amounts = color.separate_stains(normalized, np.linalg.inv(vectors)) * -np.log(1e-6)
    light = np.rint(255 * np.exp(-amounts)).astype(np.uint8)
    return light[..., 0], light[..., 1], (normalized @ GRAY > 210) | (rgb @ GRAY > 240)


def background(bright):
    blobs, _ = ndimage.label(bright, np.ones((3, 3)))
    return morphology.closing(bright & (np.bincount(blobs.ravel())[blobs] >= 50), morphology.disk(7))


def halve(plane):
    half = Image.fromarray(plane.astype(np.float32)).resize(np.array(plane.shape[::-1]) // 2, Image.Resampling.BICUBIC)
    return np.clip(np.floor(np.asarray(half) + 0.5), 0, 255).astype(np.uint8)


def patterns(plane, points, radius):
    uniform = feature.local_binary_pattern(plane, points, radius, "uniform")
    variance = np.nan_to_num(feature.local_binary_pattern(plane, points, radius, "var"))
    return (np.digitize(variance, VARIANCE_EDGES) * (points + 2) + uniform).astype(np.uint8)


def window_histograms(codes, bins, counted, window, stride, margin, shape):
    """A histogram for the window at each stop, on planes that have a mirrored margin."""
    stops = [range(margin - window // 2, margin - window // 2 + side + stride, stride) for side in shape]
    boxes = [[np.s_[y : y + window, x : x + window] for x in stops[1]] for y in stops[0]]
    return (
        np.array([[np.bincount(codes[box][counted[box]], minlength=bins) for box in row] for row in boxes]) / window**2
    )


def bicubic(grid, stride, shape, step):
    def matrix(stops, size):
        weights = np.zeros((len(range(0, size, step)), stops))
        for row, position in enumerate(np.arange(0, size, step) / stride):
            for stop in range(int(position) - 1, int(position) + 3):
                d = abs(position - stop)
                weight = 1.5 * d**3 - 2.5 * d**2 + 1 if d <= 1 else -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2
                weights[row, np.clip(stop, 0, stops - 1)] += weight
        return weights.astype(np.float32)

    rows, columns = matrix(grid.shape[0], shape[0]), matrix(grid.shape[1], shape[1])
    return columns @ np.tensordot(rows, grid.astype(np.float32), 1)


def describe(rgb, stain, settings, step=1):
    """The foreground, and both stages' descriptors at every `step`-th pixel of their own resolution."""
    margin, shape = 2 * settings.window + 64, rgb.shape[:2]
    mirrored = np.pad(rgb, ((margin, margin + shape[0] % 2), (margin, margin + shape[1] % 2), (0, 0)), "symmetric")
    *stains, bright = separate(mirrored, stain)
    counted = ~background(bright)
    stride = 16 if settings.interpolate else step
    first = [
        window_histograms(plane.astype(int) * 18 // 256, 18, counted, 64, stride, margin, shape) for plane in stains
    ]
    first = bicubic(np.dstack(first), stride, shape, step)

    recipe, window = DESCRIPTORS[settings.descriptor], settings.window
    halves, half_shape = [halve(plane) for plane in stains], (np.array(shape) + 1) // 2
    half_counted = counted.reshape(len(counted) // 2, 2, -1, 2).all(axis=(1, 3))
    planes = [(halves[index].astype(int) * 18 // 256, 18) for index in recipe.intensities]
    planes += [
        (patterns(halves[index], recipe.points, recipe.radius), recipe.pattern_bins) for index in recipe.patterns
    ]
    stride = window // 4 if settings.interpolate else step
    second = [window_histograms(*plane, half_counted, window, stride, margin // 2, half_shape) for plane in planes]
    foreground = counted[margin : margin + shape[0], margin : margin + shape[1]]
    return foreground, first, bicubic(np.dstack(second), stride, half_shape, step)


def segment(rgb, stain, settings, svm, forest):
    """Classify every pixel, with a fitted scikit-learn pipeline and forest."""
    foreground, first, second = describe(rgb, stain, settings)
    epithelium = svm.predict(first.reshape(-1, first.shape[2])).reshape(foreground.shape)
    cancer = forest.predict(second.reshape(-1, second.shape[2])).reshape(second.shape[:2])
    cancer = cancer.repeat(2, axis=0).repeat(2, axis=1)[: len(rgb), : rgb.shape[1]]
    return (foreground * (1 + epithelium + (epithelium & cancer))).astype(np.uint8)
