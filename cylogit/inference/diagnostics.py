"""Residuals and influence, row by row, as R defines them for a binomial model."""

from __future__ import annotations

import numpy as np

from cylogit._core import log_sigmoid
from cylogit.inference.rows import FittedRows, saturated_losses
from cylogit.inference.table import Table

# Above this, 1 - leverage is no more than the error of the fit.
FULL_LEVERAGE = 1 - 1e-7


def diagnose(rows: FittedRows, rank: int) -> Table:
    """The diagnostics of each row that counts."""
    (successes, trials, _), eta, leverage = rows.counts, rows.log_odds, rows.leverages
    if rows.outcome.trials is None and rows.outcome.events.dtype == bool:
        excess = -log_sigmoid((2 * successes - 1) * eta)
    else:
        excess = -successes * log_sigmoid(eta) - (trials - successes) * log_sigmoid(-eta)
        excess = np.maximum(excess - saturated_losses(successes, trials), 0)
    deviance = np.copysign(np.sqrt(2 * rows.own_weights * excess), rows.residuals)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        pearson = rows.residuals * np.sqrt(rows.own_weights) / np.sqrt(rows.variances)
        pearson[rows.residuals == 0] = 0  # Far in a tail, the variance underflows with it.
        # pearson^2 * leverage, with the variance cancelled for the same reason.
        influence = np.square(rows.residuals * rows.own_weights) * rows.link_variances
        cooks = influence / (rank * np.square(1 - leverage))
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
