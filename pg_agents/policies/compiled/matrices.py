"""The matrix products of a dense layer, in the style of `kernels.py`.

At these sizes the overhead of a BLAS call exceeds its arithmetic. Matrices are row-major.
"""

from typing import Any

import numpy as np

from pg_agents.jit.simd import (
    HAS_AVX512,
    MAX_STRIDE,
    MIN_VECTOR_SIZE,
    WIDTH,
    add_pairs,
    broadcast,
    extract_first,
    load,
    load_strided,
    multiply_add,
    reduce_sum,
    store,
    transpose_block,
)
from pg_agents.policies.compiled.kernels import UNUSED_LANE
from pg_envs.compilable import compiled_as

# An array, the offset of a matrix in it, and the matrix's row stride.
type Matrix = tuple[np.ndarray, int, int]

# A product is computed in tiles of 4 rows, as wide as the registers allow.
_TILE_WIDTH = 4 * WIDTH if HAS_AVX512 else WIDTH
# The part of B that a column of tiles reads is a panel. It has this many rows, to stay in the L1 cache.
_PANEL_DEPTH = 128 if HAS_AVX512 else 256
PANEL_SIZE = _PANEL_DEPTH * _TILE_WIDTH
_MIN_ROWS_TO_PACK, _MAX_UNPACKED_SIZE = 16, 4096


def _dot_four_rows(weights: np.ndarray, offset: int, inputs: np.ndarray, n_in: int, row_count: int) -> Any:
    """Four partial sums for each of the dot products of up to four rows with `inputs`."""
    a = b = c = d = load(inputs, 0, 0, 0)
    for i in range(0, n_in, WIDTH):
        count = n_in - i
        x = load(inputs, i, count, 0)
        a = multiply_add(x, load(weights, offset + i, count if row_count > 0 else 0, 0), a)
        b = multiply_add(x, load(weights, offset + n_in + i, count if row_count > 1 else 0, 0), b)
        c = multiply_add(x, load(weights, offset + 2 * n_in + i, count if row_count > 2 else 0, 0), c)
        d = multiply_add(x, load(weights, offset + 3 * n_in + i, count if row_count > 3 else 0, 0), d)
    return add_pairs(add_pairs(a, b), add_pairs(c, d))


def _dot_sixteen_rows(weights: np.ndarray, offset: int, inputs: np.ndarray, n_in: int, row_count: int) -> Any:
    a = _dot_four_rows(weights, offset, inputs, n_in, row_count)
    b = c = d = load(inputs, 0, 0, 0)
    if row_count > 4:
        b = _dot_four_rows(weights, offset + 4 * n_in, inputs, n_in, row_count - 4)
    if row_count > 8:
        c = _dot_four_rows(weights, offset + 8 * n_in, inputs, n_in, row_count - 8)
        d = _dot_four_rows(weights, offset + 12 * n_in, inputs, n_in, row_count - 12)
    return add_pairs(add_pairs(a, b), add_pairs(c, d))


def _dot_one_row(weights: np.ndarray, offset: int, inputs: np.ndarray, n_in: int, bias_offset: int) -> float:
    sums = load(weights, bias_offset, 1, 0)
    for i in range(0, n_in, WIDTH):
        x = load(inputs, i, n_in - i, UNUSED_LANE)
        sums = multiply_add(x, load(weights, offset + i, n_in - i, 0), sums)
    return extract_first(reduce_sum(sums))


def _apply_affine(
    out: np.ndarray, weights: np.ndarray, offset: int, inputs: np.ndarray, rows: range, n_in: int, n_out: int
) -> None:
    bias_offset = offset + n_out * n_in
    if n_out < MIN_VECTOR_SIZE:
        for row in rows:
            for unit in range(n_out):
                out[row, unit] = _dot_one_row(
                    weights, offset + unit * n_in, inputs[row], n_in, bias_offset + unit
                )
        return
    for unit in range(0, n_out, WIDTH):  # the outer loop, so that these weights stay in the L1 cache
        start = offset + unit * n_in
        unit_count = n_out - unit if n_out % WIDTH else WIDTH  # a constant count needs no mask
        for row in rows:
            x, sums = inputs[row], load(weights, bias_offset + unit, unit_count, 0)
            if n_in <= MAX_STRIDE:
                for i in range(n_in):
                    sums = multiply_add(load_strided(weights, start + i, n_in, unit_count), x[i], sums)
            else:
                sums = sums + _dot_sixteen_rows(weights, start, x, n_in, unit_count)
            store(out[row], unit, WIDTH, sums)


@compiled_as(_apply_affine)
def apply_affine(
    out: np.ndarray, weights: np.ndarray, offset: int, inputs: np.ndarray, rows: range, n_in: int, n_out: int
) -> None:
    """out[row] = W·inputs[row] + b, where `weights` holds W, shaped (n_out, n_in), and then b.

    The rounding of a row does not depend on the other rows.
    """
    end = offset + n_out * n_in
    matrix, bias = weights[offset:end].reshape(n_out, n_in), weights[end : end + n_out]
    for row in rows:
        out[row, :n_out] = matrix @ inputs[row, :n_in] + bias


def _load_tile_row(array: np.ndarray, offset: int, count: int) -> Any:
    """Four vectors. LLVM removes those that a constant `count` leaves empty."""
    remainder = count if _TILE_WIDTH > WIDTH else 0
    return (
        load(array, offset, count, 0),
        load(array, offset + WIDTH, remainder - WIDTH, 0),
        load(array, offset + 2 * WIDTH, remainder - 2 * WIDTH, 0),
        load(array, offset + 3 * WIDTH, remainder - 3 * WIDTH, 0),
    )


def _store_tile_row(array: np.ndarray, offset: int, count: int, row: Any) -> None:
    remainder = count if _TILE_WIDTH > WIDTH else 0
    store(array, offset, count, row[0])
    store(array, offset + WIDTH, remainder - WIDTH, row[1])
    store(array, offset + 2 * WIDTH, remainder - 2 * WIDTH, row[2])
    store(array, offset + 3 * WIDTH, remainder - 3 * WIDTH, row[3])


def _add_tile_rows(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


def _multiply_add_tile_row(x: Any, row: Any, sums: Any) -> Any:
    return (
        multiply_add(x, row[0], sums[0]),
        multiply_add(x, row[1], sums[1]),
        multiply_add(x, row[2], sums[2]),
        multiply_add(x, row[3], sums[3]),
    )


def _pack_panel(panel: np.ndarray, b: Matrix, depth: int, width: int) -> Any:
    """Make rows contiguous. With a stride such as 256, they would all map to a few sets of the cache."""
    array, offset, stride = b
    for k in range(depth):
        row = _load_tile_row(array, offset + k * stride, width)
        _store_tile_row(panel, k * _TILE_WIDTH, _TILE_WIDTH, row)
    return panel, np.int64(0), np.int64(_TILE_WIDTH)


def _multiply_panel(
    out: np.ndarray,
    out_offset: int,
    a: np.ndarray,
    a_strides: tuple[int, int],
    b_matrix: Matrix,
    shape: tuple[int, int, int],
    addend: Matrix,
    panel: np.ndarray,
    column: int,
    width: int,
) -> None:
    """Compute `width` columns of the product, from `column`."""
    row_count, depth, column_count = shape
    row_stride, depth_stride = a_strides
    b, b_offset, b_stride = b_matrix
    if row_count >= _MIN_ROWS_TO_PACK and b_stride > _TILE_WIDTH and depth * b_stride > _MAX_UNPACKED_SIZE:
        b, b_offset, b_stride = _pack_panel(panel, b_matrix, depth, width)
    c, c_offset, c_stride = addend
    c_width = width if c_stride >= 0 else 0
    for row in range(0, row_count, 4):
        row0, row1 = row * row_stride, min(row + 1, row_count - 1) * row_stride
        row2, row3 = min(row + 2, row_count - 1) * row_stride, min(row + 3, row_count - 1) * row_stride
        sums0 = sums1 = sums2 = sums3 = _load_tile_row(b, 0, 0)
        for k in range(depth):
            b_row = _load_tile_row(b, b_offset + k * b_stride, width)
            sums0 = _multiply_add_tile_row(broadcast(a, row0 + k * depth_stride), b_row, sums0)
            sums1 = _multiply_add_tile_row(broadcast(a, row1 + k * depth_stride), b_row, sums1)
            sums2 = _multiply_add_tile_row(broadcast(a, row2 + k * depth_stride), b_row, sums2)
            sums3 = _multiply_add_tile_row(broadcast(a, row3 + k * depth_stride), b_row, sums3)
        start, c_start = out_offset + row * column_count + column, c_offset + row * c_stride + column
        _store_tile_row(out, start, width, _add_tile_rows(_load_tile_row(c, c_start, c_width), sums0))
        if row + 1 < row_count:
            c_row = _load_tile_row(c, c_start + c_stride, c_width)
            _store_tile_row(out, start + column_count, width, _add_tile_rows(c_row, sums1))
        if row + 2 < row_count:
            c_row = _load_tile_row(c, c_start + 2 * c_stride, c_width)
            _store_tile_row(out, start + 2 * column_count, width, _add_tile_rows(c_row, sums2))
        if row + 3 < row_count:
            c_row = _load_tile_row(c, c_start + 3 * c_stride, c_width)
            _store_tile_row(out, start + 3 * column_count, width, _add_tile_rows(c_row, sums3))


def _multiply_matrices(
    out: np.ndarray,
    out_offset: int,
    a: np.ndarray,
    a_strides: tuple[int, int],
    b: np.ndarray,
    b_offset: int,
    shape: tuple[int, int, int],
    addend: Matrix,
    panel: np.ndarray,
) -> None:
    row_count, depth, column_count = shape
    width = column_count % _TILE_WIDTH
    last_column = column_count - width
    for start in range(0, depth, _PANEL_DEPTH):
        block, size = a[start * a_strides[1] :], (row_count, min(depth - start, _PANEL_DEPTH), column_count)
        offset = b_offset + start * column_count
        # Each call has a constant width, so that full tiles need no masks and the last no unused vectors.
        for column in range(0, last_column, _TILE_WIDTH):
            rows = b, offset + column, column_count
            _multiply_panel(out, out_offset, block, a_strides, rows, size, addend, panel, column, _TILE_WIDTH)
        if width:
            rows = b, offset + last_column, column_count
            _multiply_panel(out, out_offset, block, a_strides, rows, size, addend, panel, last_column, width)
        addend = out, out_offset, column_count


NO_ADDEND = -1


@compiled_as(_multiply_matrices)
def multiply_matrices(
    out: np.ndarray,
    out_offset: int,
    a: np.ndarray,
    a_strides: tuple[int, int],
    b: np.ndarray,
    b_offset: int,
    shape: tuple[int, int, int],
    addend: Matrix,
    panel: np.ndarray,
) -> None:
    """out = A·B + addend, for flat arrays and a `shape` of (rows, depth, columns).

    `a_strides` can transpose A. An addend with stride 0 is one row, and with stride NO_ADDEND is zero.
    `panel` is scratch space of PANEL_SIZE elements.
    """
    row_count, depth, column_count = shape
    product = _view_matrix(a, 0, a_strides, row_count, depth) @ _view_matrix(
        b, b_offset, (column_count, 1), depth, column_count
    )
    if addend[2] != NO_ADDEND:
        product += _view_matrix(addend[0], addend[1], (addend[2], 1), row_count, column_count)
    out[out_offset : out_offset + product.size] = product.reshape(-1)


def _view_matrix(array: np.ndarray, offset: int, strides: tuple[int, int], *shape: int) -> np.ndarray:
    return np.lib.stride_tricks.as_strided(
        array[offset:], shape, [stride * array.itemsize for stride in strides]
    )


def _transpose_matrix(out: np.ndarray, array: np.ndarray, offset: int, n_rows: int, n_columns: int) -> None:
    for row in range(0, n_rows, WIDTH):
        for column in range(0, n_columns, WIDTH):
            offsets = column * n_rows + row, offset + row * n_columns + column
            # Constant shapes need no masked stores, which are slow without AVX-512.
            is_last_row, is_last_column = row + WIDTH > n_rows, column + WIDTH > n_columns
            strides, height, width = (n_rows, n_columns), n_rows % WIDTH, n_columns % WIDTH
            if height and is_last_row:
                transpose_block(out, array, offsets, strides, (height, n_columns - column))
            elif width and is_last_column:
                transpose_block(out, array, offsets, strides, (WIDTH, width))
            else:
                transpose_block(out, array, offsets, strides, (WIDTH, WIDTH))


@compiled_as(_transpose_matrix)
def transpose_matrix(out: np.ndarray, array: np.ndarray, offset: int, n_rows: int, n_columns: int) -> None:
    matrix = array[offset : offset + n_rows * n_columns].reshape(n_rows, n_columns)
    out[: matrix.size] = matrix.T.reshape(-1)


def _add_rows(target: np.ndarray, offset: int, matrix: np.ndarray, n_rows: int, n_columns: int) -> None:
    for column in range(0, n_columns, WIDTH):
        width = n_columns - column if n_columns % WIDTH else WIDTH
        sums = load(target, offset + column, width, 0)
        for row in range(n_rows):
            sums = sums + load(matrix, row * n_columns + column, width, 0)
        store(target, offset + column, width, sums)


@compiled_as(_add_rows)
def add_rows(target: np.ndarray, offset: int, matrix: np.ndarray, n_rows: int, n_columns: int) -> None:
    for row in matrix[: n_rows * n_columns].reshape(n_rows, n_columns):
        target[offset : offset + n_columns] += row
