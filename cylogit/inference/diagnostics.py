"""Residuals and influence, row by row, as R defines them for a binomial model."""

from __future__ import annotations

import numpy as np

from cylogit._core import log_sigmoid
from cylogit.inference.rows import FittedRows, is_binary, saturated_losses, times
from cylogit.inference.table import Table

# Above this, 1 - leverage is no more than the error of the fit.
FULL_LEVERAGE = 1 - 1e-7


def diagnose(rows: FittedRows, rank: int) -> Table:
    """The diagnostics of each row that counts."""
    eta, residuals, leverage = rows.log_odds, rows.residuals, rows.leverages
    if is_binary(rows.outcome):
        squares = -2 * log_sigmoid(rows.signs * eta)
    else:
        successes, trials, _ = rows.counts
        losses = -successes * log_sigmoid(eta) - (trials - successes) * log_sigmoid(-eta)
        squares = 2 * np.maximum(losses - saturated_losses(successes, trials), 0)
    deviance = np.copysign(np.sqrt(times(squares, rows.own_weights)), residuals)
    scores = times(residuals, rows.own_weights)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        pearson = scores / np.sqrt(times(rows.variances, rows.own_weights))
        pearson[residuals == 0] = 0  # Far in a tail, the variance underflows with it.
        # This holds pearson^2 * leverage, with the variance cancelled for the same reason.
        cooks = (scores / (1 - leverage)) ** 2 * rows.link_variances / rank
    cooks[leverage > FULL_LEVERAGE] = np.nan
    notes = ["row is the position in the data, counting from 0."]
    if rows.outcome.weight_type == "frequency":
        notes.append("Each line describes one copy of a repeated row.")
    columns = {
        "row": rows.positions(),
        "probability": rows.probabilities[0],
        "deviance_residual": deviance,
        "pearson_residual": pearson,
        "leverage": leverage,
        "cooks_distance": cooks,
    }
    return Table(columns, notes)
