"""Operations between a transformer's 8-bit matrix products, each one pass over a token's row.

Rows are quantized to uint8 with zero point 128 and returned with one scale per row.
"""

import numpy as np

from pseudosal.kernels.base.jit import compile_kernel

F32 = np.float32
Quantized = tuple[np.ndarray, np.ndarray]  # Levels (tokens, channels) and scales (tokens, 1).
LOG2_E = F32(np.log2(np.e))
# GELU(x) = x * sigmoid(odd cubic with these coefficients), to within 5e-4.
GELU_LINEAR, GELU_CUBIC = F32(1.5957691 * LOG2_E), F32(0.0713548 * LOG2_E)


@compile_kernel
def quantize_rows(rows: np.ndarray) -> Quantized:
    """Quantize float32 `rows` (tokens, channels); return the levels and scales."""
    levels, scales = np.empty(rows.shape, np.uint8), np.empty((len(rows), 1), F32)
    for token in range(len(rows)):
        scales[token, 0] = _quantize_row(rows[token], levels[token])
    return levels, scales


@compile_kernel
def quantize_layer_norm(rows: np.ndarray, gains: np.ndarray) -> Quantized:
    """Apply layer normalization with `gains` to `rows`, then quantize."""
    levels, scales = np.empty(rows.shape, np.uint8), np.empty((len(rows), 1), F32)
    width, row = rows.shape[1], np.empty(rows.shape[1], F32)
    for token in range(len(rows)):
        total, squares = F32(0), F32(0)
        for channel in range(width):
            total += rows[token, channel]
        for channel in range(width):
            centered = rows[token, channel] - total / F32(width)
            squares += centered * centered
            row[channel] = centered * gains[channel]
        scales[token, 0] = _quantize_row(row, levels[token]) / np.sqrt(
            squares / F32(width) + F32(1e-6)
        )
    return levels, scales


@compile_kernel
def quantize_gelu(sums: np.ndarray, factors: np.ndarray, bias: np.ndarray) -> Quantized:
    """Apply GELU to `sums * factors + bias`, then quantize."""
    levels, scales = np.empty(sums.shape, np.uint8), np.empty((len(sums), 1), F32)
    row = np.empty(sums.shape[1], F32)
    for token in range(len(sums)):
        factor = factors[token, 0]
        for channel in range(len(row)):
            x = sums[token, channel] * factor + bias[channel]
            row[channel] = x / (F32(1) + _approx_exp2(-x * (GELU_LINEAR + GELU_CUBIC * x * x)))
        scales[token, 0] = _quantize_row(row, levels[token])
    return levels, scales


@compile_kernel
def exponentiate_scores(scores: np.ndarray) -> np.ndarray:
    """Apply an unnormalized softmax in place to bfloat16 rows (as int16); return 1 / row sums."""
    factors = np.empty((len(scores), 1), F32)
    for token in range(len(scores)):
        row, maximum, total = scores[token], np.int16(-32768), F32(0)
        for key in range(len(row)):
            maximum = max(maximum, _to_sortable(row[key]))
        peak = _to_float32(_to_sortable(maximum))
        for key in range(len(row)):
            weight = _approx_exp2((_to_float32(row[key]) - peak) * LOG2_E)
            total += weight
            row[key] = np.int32(F32(weight).view(np.int32) + 0x8000) >> 16
        factors[token, 0] = F32(1) / total
    return factors


@compile_kernel
def _quantize_row(row: np.ndarray, levels: np.ndarray) -> np.float32:
    maximum = np.int32(0)  # Magnitudes order as their bits do, and integer max vectorizes.
    for channel in range(len(row)):
        maximum = max(maximum, F32(abs(row[channel])).view(np.int32))
    scale = max(np.int32(maximum).view(F32), F32(1e-12)) / F32(127)
    inverse = F32(1) / scale
    for channel in range(len(row)):
        levels[channel] = np.int32(row[channel] * inverse + F32(128.5))
    return scale


@compile_kernel
def _approx_exp2(x: np.float32) -> np.float32:
    """Return 2**x within a relative error of 1e-4; the library function does not vectorize."""
    x = min(max(x, F32(-60)), F32(60))
    integer = np.floor(x)
    frac = x - integer
    power = np.int32((np.int32(integer) + 127) << 23).view(F32)
    return power * (F32(1) + frac * (F32(0.69512) + frac * (F32(0.22765) + frac * F32(0.07706))))


@compile_kernel
def _to_sortable(bits: np.int16) -> np.int16:
    """Map bfloat16 `bits` to an int16 with the same ordering; the map is its own inverse."""
    return np.int16(bits ^ ((bits >> 15) & 0x7FFF))


@compile_kernel
def _to_float32(bits: np.int16) -> np.float32:
    return np.int32(bits << 16).view(F32)
