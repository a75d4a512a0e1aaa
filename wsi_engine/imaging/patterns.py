"""Local binary patterns with local variance (Ojala et al. 2002), and the half-size image they are taken on."""

import numpy as np

from wsi_engine.imaging.jit import kernel

VARIANCE_BINS = 8
HALVING_REACH = 4
TIE = np.float32(1e-3)  # a neighbor this close to the center equals it, whatever the rounding


@kernel
def halve(image: np.ndarray) -> np.ndarray:
    """Shrink bytes to half size with an antialiased bicubic filter, losing HALVING_REACH pixels a side."""
    height, width = image.shape[0] // 2 - HALVING_REACH, image.shape[1] // 2 - HALVING_REACH
    half = np.empty((height, width), np.uint8)
    line = np.empty(image.shape[1], np.float32)
    even, odd = np.empty(width + 4, np.float32), np.empty(width + 4, np.float32)
    for y in range(height):
        rows = image[2 * y + 1 : 2 * y + 9]
        for x in range(len(line)):
            line[x] = _bicubic(
                rows[0, x], rows[1, x], rows[2, x], rows[3, x], rows[4, x], rows[5, x], rows[6, x], rows[7, x]
            )
        for x in range(width + 4):
            even[x], odd[x] = line[2 * x], line[2 * x + 1]
        for x in range(width):
            value = _bicubic(
                odd[x], even[x + 1], odd[x + 1], even[x + 2], odd[x + 2], even[x + 3], odd[x + 3], even[x + 4]
            )
            half[y, x] = min(max(np.int32(value + np.float32(0.5)), 0), 255)
    return half


@kernel
def _bicubic(a: float, b: float, c: float, d: float, e: float, f: float, g: float, h: float) -> np.float32:
    real = np.float32
    return (
        real(111 / 256) * (real(d) + real(e))
        + real(29 / 256) * (real(c) + real(f))
        - real(9 / 256) * (real(b) + real(g))
        - real(3 / 256) * (real(a) + real(h))
    )


def pattern_codes(image: np.ndarray, points: int, radius: int, variance_edges: np.ndarray) -> np.ndarray:
    """Return each pixel's bin in the joint histogram: variance bin × (points + 2) + uniform pattern.

    The result lacks `radius + 1` pixels a side.
    """
    angles = 2 * np.pi * np.arange(points) / points
    offsets = np.round([-radius * np.sin(angles), radius * np.cos(angles)], 5) + radius + 1
    corners = np.floor(offsets)
    down, right = offsets - corners
    weights = np.column_stack([(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right])
    edges = np.asarray(variance_edges, np.float32)
    return _pattern_codes(image, corners.T.astype(np.int64), weights.astype(np.float32), edges, radius + 1)


@kernel
def _pattern_codes(
    image: np.ndarray, corners: np.ndarray, weights: np.ndarray, edges: np.ndarray, margin: int
) -> np.ndarray:
    points = len(corners)
    height, width = image.shape[0] - 2 * margin, image.shape[1] - 2 * margin
    codes = np.empty((height, width), np.uint8)
    depth = 2 * margin + 1
    rows = np.empty((depth, image.shape[1]), np.float32)  # a ring of the rows in reach
    bits = np.empty(width, np.int32)
    total, squares = np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(1 - depth, height):
        newest, source = rows[(y + depth - 1) % depth], image[y + depth - 1]
        for x in range(len(source)):
            newest[x] = source[x]
        if y < 0:
            continue
        center = rows[(y + margin) % depth, margin:]
        bits[:], total[:], squares[:] = 0, 0, 0
        for point in range(points):
            upper = rows[(y + corners[point, 0]) % depth, corners[point, 1] :]
            lower = rows[(y + corners[point, 0] + 1) % depth, corners[point, 1] :]
            a, b, c, d = weights[point, 0], weights[point, 1], weights[point, 2], weights[point, 3]
            for x in range(width):
                rise = (a * upper[x] + b * upper[x + 1]) + (c * lower[x] + d * lower[x + 1]) - center[x]
                bits[x] = 2 * bits[x] + (rise >= -TIE)
                total[x] += rise
                squares[x] += rise * rise
        _encode(bits, total, squares, points, edges, codes[y])
    return codes


@kernel
def _encode(
    bits: np.ndarray,
    total: np.ndarray,
    squares: np.ndarray,
    points: int,
    edges: np.ndarray,
    codes: np.ndarray,
) -> None:
    share = np.float32(1 / points)
    pairs = np.int32((1 << (points - 1)) - 1)
    for x in range(len(codes)):
        squares[x] = squares[x] * share - (total[x] * share) ** 2
        uniform = _count_bits((bits[x] ^ (bits[x] >> 1)) & pairs) <= 2
        bits[x] = _count_bits(bits[x]) if uniform else np.int32(points + 1)
    for edge in edges:
        for x in range(len(codes)):
            bits[x] += np.int32(points + 2) if squares[x] >= edge else np.int32(0)
    for x in range(len(codes)):
        codes[x] = bits[x]


@kernel
def _count_bits(word: np.int32) -> np.int32:
    word = np.int32(word - ((word >> 1) & 0x55555555))
    word = np.int32((word & 0x33333333) + ((word >> 2) & 0x33333333))
    word = np.int32((word + (word >> 4)) & 0x0F0F0F0F)
    return np.int32((word + (word >> 8) + (word >> 16) + (word >> 24)) & 63)
