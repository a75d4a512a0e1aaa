"""Histograms in sliding windows. Small cells are counted once, and a window is a sum of cells."""

import numpy as np

from wsi_engine.imaging.jit import kernel

INTENSITY_BINS = 18


def count_intensities(image: np.ndarray, foreground: np.ndarray, cell: int) -> np.ndarray:
    """Return histograms of bytes in INTENSITY_BINS equal bins, with shape (rows, columns, bins)."""
    return count_cells(image, foreground, cell, INTENSITY_BINS, INTENSITY_BINS)


@kernel
def count_cells(image: np.ndarray, foreground: np.ndarray, cell: int, bins: int, scale: int = 256) -> np.ndarray:
    """Count the foreground bytes of each square cell. A byte falls into bin `byte × scale // 256`."""
    rows, columns = image.shape[0] // cell, image.shape[1] // cell
    counts = np.empty((rows, columns, bins), np.uint16)
    tally = np.empty((columns, bins + 1), np.uint32)  # the last bin takes the background
    flat = tally.reshape(-1)
    starts = (np.arange(columns * cell) // cell * (bins + 1)).astype(np.uint32)
    slots = np.empty(columns * cell, np.uint32)
    for row in range(rows):
        flat[:] = 0
        for y in range(row * cell, (row + 1) * cell):
            values, counted = np.ascontiguousarray(image[y]), np.ascontiguousarray(foreground[y])
            for x in range(len(slots)):
                slot = np.uint32(values[x] * np.uint32(scale)) >> 8
                slots[x] = starts[x] + (slot if counted[x] else np.uint32(bins))
            # Taking distant pixels in turn keeps an increment from waiting for the one before.
            quarter = len(slots) // 4
            first, second, third, last = slots, slots[quarter:], slots[2 * quarter :], slots[3 * quarter :]
            for x in range(quarter):
                flat[first[x]] += 1
                flat[second[x]] += 1
                flat[third[x]] += 1
                flat[last[x]] += 1
            for x in range(4 * quarter, len(slots)):
                flat[slots[x]] += 1
        for column in range(columns):
            for index in range(bins):
                counts[row, column, index] = tally[column, index]
    return counts


@kernel
def sum_windows(counts: np.ndarray, span: int) -> np.ndarray:
    """Sum every square of span × span cells. The sums are whole numbers, so they are exact."""
    rows, columns, bins = counts.shape[0] - span + 1, counts.shape[1] - span + 1, counts.shape[2]
    windows = np.zeros((rows, columns, bins), np.float32)
    lines = counts.reshape(counts.shape[0], -1)
    band = np.zeros(lines.shape[1], np.float32)
    for row in range(1 - span, rows):
        entering = lines[row + span - 1]
        for index in range(len(band)):
            band[index] += np.float32(entering[index])
        if row < 0:
            continue
        line, leaving = windows[row].reshape(-1), lines[row]
        for offset in range(span):
            shifted = band[offset * bins :]
            for index in range(len(line)):
                line[index] += shifted[index]
        for index in range(len(band)):
            band[index] -= np.float32(leaving[index])
    return windows
