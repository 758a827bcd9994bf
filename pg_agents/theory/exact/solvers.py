"""Solves (I − P) x = b for a terminating chain, by the fastest method that is accurate for it."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse_linalg

from pg_agents.theory.exact.process import MarkovChain

type SolveFunction = Callable[[np.ndarray, bool], np.ndarray]

MAX_ALWAYS_DENSE_STATES = 128
MAX_DENSE_STATES = 2_000
MAX_LU_FLOPS = 3e8
MAX_LU_FLOPS_PER_STATE = 3e4
# A solve loses about as many digits as the expected length of an episode has.
MAX_EXPECTED_EPISODE_LENGTH = 1e10
RESIDUAL_TOLERANCE = 1e-14


class IllConditionedError(ValueError):
    """The solution cannot be computed accurately in float64."""


class Solver:
    """Solves for the values and visits of a chain in which every state is transient."""

    def __init__(self, chain: MarkovChain) -> None:
        n_states = len(chain.exits)
        if n_states > MAX_ALWAYS_DENSE_STATES:
            try:
                self._solve = _create_sparse_solver(chain)
                return
            except IllConditionedError:
                if n_states > MAX_DENSE_STATES:
                    raise
        self._solve = _create_elimination_solver(chain)

    def solve_values(self, rewards: np.ndarray) -> np.ndarray:
        """(I − P)⁻¹ r."""
        return self._require_finite(self._solve(rewards, False))

    def solve_visits(self, start: np.ndarray) -> np.ndarray:
        """startᵀ (I − P)⁻¹."""
        return self._require_finite(self._solve(start, True)).clip(0)

    @staticmethod
    def _require_finite(solution: np.ndarray) -> np.ndarray:
        if not np.isfinite(solution).all():
            raise _create_precision_error()
        return solution


def _create_elimination_solver(chain: MarkovChain) -> SolveFunction:
    """A subtraction-free LU factorization: each pivot is the sum of its state's outgoing probabilities.

    LAPACK's pivots are differences, which have no correct digit if `exits` is below 1e-16.
    """
    n = len(chain.exits)
    flows = np.column_stack([chain.transitions.toarray(), chain.exits])
    pivots = np.empty(n)
    for k in range(n):
        pivots[k] = flows[k, k + 1 :].sum()
        if pivots[k] < np.finfo(float).tiny:
            raise _create_precision_error()
        sources = k + 1 + np.flatnonzero(flows[k + 1 :, k])
        flows[sources, k] /= pivots[k]
        flows[sources, k + 1 :] += flows[sources, k, None] * flows[k, k + 1 :]
    factors = -flows[:, :n]
    np.fill_diagonal(factors, pivots)
    lu = (factors, np.arange(n))
    return lambda b, transposed: linalg.lu_solve(lu, b, trans=int(transposed), check_finite=False)


def _create_sparse_solver(chain: MarkovChain) -> SolveFunction:
    off_diagonal = chain.transitions - sparse.diags_array(chain.transitions.diagonal())
    matrix = sparse.csr_array(sparse.diags_array(chain.exits + off_diagonal.sum(axis=1)) - off_diagonal)
    solve = _create_direct_solver(matrix) if _is_lu_cheap(matrix) else _create_iterative_solver(matrix)
    if chain.exits.min() < 1 / MAX_EXPECTED_EPISODE_LENGTH:
        lengths = solve(np.ones(len(chain.exits)), False)
        if not (lengths.min() > 0 and lengths.max() < MAX_EXPECTED_EPISODE_LENGTH):
            raise _create_precision_error()
    return solve


def _is_lu_cheap(matrix: sparse.csr_array) -> bool:
    """Corridors and grids are narrow bands, on which iterating is slow. Random MDPs fill in instead."""
    pattern = sparse.csr_array(matrix + matrix.T)
    n = pattern.shape[0]
    position = np.empty(n)
    position[csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=True)] = np.arange(n)
    widths = position - np.minimum.reduceat(position[pattern.indices], pattern.indptr[:-1])
    return widths @ widths <= max(MAX_LU_FLOPS, MAX_LU_FLOPS_PER_STATE * n)


def _create_direct_solver(matrix: sparse.csr_array) -> SolveFunction:
    try:
        factors = sparse_linalg.splu(matrix.tocsc())
    except RuntimeError as error:
        raise _create_precision_error() from error
    return lambda b, transposed: factors.solve(b, "T" if transposed else "N")


def _create_iterative_solver(matrix: sparse.csr_array) -> SolveFunction:
    """LGMRES, preconditioned by the transitions whose probability is above one half.

    Without that, it stalls on a nearly deterministic chain. The preconditioner has at most one transition
    for each state, so it is cheap to factorize.
    """
    dominant = matrix.copy()
    dominant.data[2 * abs(dominant.data) <= np.repeat(matrix.diagonal(), np.diff(matrix.indptr))] = 0
    dominant.eliminate_zeros()
    precondition = _create_direct_solver(dominant)

    def solve(b: np.ndarray, transposed: bool) -> np.ndarray:
        system = matrix.T if transposed else matrix
        inverse = sparse_linalg.LinearOperator(
            matrix.shape, lambda r: precondition(r, transposed), dtype=float
        )
        # Values are accurate state by state, and visits in total: these norms keep ‖system‖ below 2.
        order = 1 if transposed else np.inf
        x, residual = np.zeros(len(b)), b
        for _ in range(6):
            size = np.linalg.norm(residual, order)
            if size <= RESIDUAL_TOLERANCE * (np.linalg.norm(b, order) + np.linalg.norm(x, order)):
                return x
            x += sparse_linalg.lgmres(system, residual, M=inverse, rtol=1e-7, maxiter=60, inner_m=20)[0]
            residual = b - system @ x
        raise IllConditionedError(
            f"The iterative solve over {len(b):,} states left a residual of {size:.2g}: "
            "the chain mixes too slowly. Lower gamma, or give a horizon."
        )

    return solve


def _create_precision_error() -> IllConditionedError:
    return IllConditionedError(
        "The policy's episodes last too long for their values to be computed in float64. "
        "Lower gamma, or give a horizon."
    )
