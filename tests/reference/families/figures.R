# The figures of figures.json. From the tests folder: python -m reference.families.figures
# That exports the tables, and runs: Rscript figures.R FOLDER

suppressMessages({
  library(ordinal)
  library(sandwich)
  library(survival)
})
folder <- commandArgs(trailingOnly = TRUE)[1]
read <- function(name) read.csv(file.path(folder, paste0(name, ".csv")), na.strings = "")
ses <- function(covariance) unname(sqrt(diag(covariance)))
out <- list()

# Each bound is a root of the profile itself, where R's confint interpolates a spline.
# `held(j, value)` is the greatest log-likelihood with column j's coefficient at that value.
profile_bounds <- function(estimates, errors, best, held) {
  t(sapply(seq_along(estimates), function(j) sapply(c(-1, 1), function(side) {
    gap <- function(value) 2 * (best - held(j, value)) - qchisq(0.95, 1)
    uniroot(gap, sort(estimates[j] + side * c(1, 3.5) * errors[j]), tol = 1e-13)$root
  })))
}

# ---- Ordinal ----------------------------------------------------------------------

tight_clm <- function(y, X, w, shift) {
  control <- clm.control(gradTol = 1e-11, relTol = 1e-13, convergence = "silent")
  if (ncol(X)) clm(y ~ X + offset(shift), weights = w, control = control)
  else clm(y ~ offset(shift), weights = w, control = control)
}

# Brant (1990), section 2, with each binomial model from glm.
brant <- function(y, X, w, shift, terms) {
  tight <- function(k, start = NULL) {
    glm(as.integer(y) > k ~ X, quasibinomial, weights = w, offset = shift, start = start,
        control = glm.control(epsilon = 1e-14, maxit = 50))
  }
  count <- nlevels(y) - 1
  fits <- lapply(1:count, function(k) tight(k, coef(tight(k))))
  gram <- function(a, b) {
    crossprod(cbind(1, X), cbind(1, X) * w * fitted(fits[[max(a, b)]]) * (1 - fitted(fits[[min(a, b)]])))
  }
  block <- function(a, b) (solve(gram(a, a)) %*% gram(a, b) %*% solve(gram(b, b)))[-1, -1]
  V <- do.call(rbind, lapply(1:count, function(a) do.call(cbind, lapply(1:count, block, a = a))))
  slopes <- unlist(lapply(fits, function(fit) coef(fit)[-1]))
  sapply(c(list(seq_along(terms)), unname(split(seq_along(terms), terms))), function(columns) {
    D <- kronecker(cbind(1, -diag(count - 1)), diag(ncol(X))[columns, , drop = FALSE])
    drop(t(D %*% slopes) %*% solve(D %*% V %*% t(D), D %*% slopes))
  })
}

ordinal_figures <- function(formula, data, w = rep(1, nrow(data)), shift = rep(0, nrow(data))) {
  full <- model.matrix(formula, data)
  X <- full[, -1]
  terms <- attr(full, "assign")[-1]
  y <- model.response(model.frame(formula, data))
  fit <- tight_clm(y, X, w, shift)
  errors <- ses(vcov(fit))
  without <- function(columns, more = 0) tight_clm(y, X[, -columns, drop = FALSE], w, shift + more)$logLik
  list(
    params = unname(coef(fit)), std_errors = errors, log_likelihood = fit$logLik, aic = AIC(fit),
    null_deviance = -2 * without(seq_along(terms)),
    profile = profile_bounds(fit$beta, tail(errors, ncol(X)), fit$logLik,
                             function(j, value) without(j, value * X[, j])),
    lr = sapply(unique(terms), function(term) 2 * (fit$logLik - without(which(terms == term)))),
    brant = brant(y, X, w, shift, terms)
  )
}

housing <- read("housing")
housing$Sat <- ordered(housing$Sat, c("Low", "Medium", "High"))
out$housing <- ordinal_figures(Sat ~ Infl + Type + Cont, housing, housing$Freq)

values <- read("values")
values$poverty <- ordered(values$poverty, c("Too Little", "About Right", "Too Much"))
formula <- poverty ~ religion + degree + country + age + gender
out$values <- ordinal_figures(formula, values)
fit <- clm(formula, data = values, control = clm.control(gradTol = 1e-11, convergence = "silent"))
out$values$hc0 <- ses(sandwich(fit))
out$values$by_age <- ses(vcovCL(fit, cluster = values$age, type = "HC0"))
out$values$rms <- unname(coef(rms::orm(formula, data = values, eps = 1e-12, gradtol = 1e-9)))
some <- predict(fit, values[1:4, names(values) != "poverty"], interval = TRUE)
out$values$intervals <- lapply(some[c("fit", "lwr", "upr")], unname)
effects <- marginaleffects::avg_slopes(fit, variables = c("age", "gender"),
                                       numderiv = list("fdcenter", eps = 1e-6))
out$values$effects <- as.list(as.data.frame(effects)[c("term", "group", "estimate", "std.error")])

births <- read("births")
births$visits <- ordered(pmin(births$ftv, 4))
births$race <- factor(births$race)
out$visits <- ordinal_figures(visits ~ age + smoke, births, shift = births$lwt / 100)

# ---- Conditional ------------------------------------------------------------------

tight_clogit <- function(y, X, set, shift, ...) {
  control <- coxph.control(eps = 1e-14, toler.chol = 1e-15, iter.max = 50)
  time <- rep(1, length(y))
  suppressWarnings(coxph(Surv(time, y) ~ X + offset(shift) + strata(set), control = control, ...))
}

conditional_figures <- function(y, formula, data, set, shift = rep(0, nrow(data))) {
  full <- model.matrix(formula, data)
  X <- full[, -1]
  terms <- attr(full, "assign")[-1]
  fit <- tight_clogit(y, X, set, shift, ties = "exact")
  without <- function(columns, more = 0) {
    tight_clogit(y, X[, -columns, drop = FALSE], set, shift + more, ties = "exact")$loglik[2]
  }
  list(
    params = unname(coef(fit)), std_errors = ses(vcov(fit)), log_likelihood = fit$loglik[2],
    aic = AIC(fit), null_deviance = -2 * fit$loglik[1],
    profile = profile_bounds(coef(fit), ses(vcov(fit)), fit$loglik[2],
                             function(j, value) without(j, value * X[, j])),
    lr = sapply(unique(terms), function(term) 2 * (fit$loglik[2] - without(which(terms == term))))
  )
}

infert <- read("infert")
out$infert <- conditional_figures(infert$case, ~ spontaneous + induced, infert, infert$stratum)
# With one event a stratum, Breslow's likelihood is the exact one, and it has robust errors.
scores <- function(fit, by) rowsum(residuals(fit, "dfbeta", weighted = TRUE), by)
matched <- function(...) {
  coxph(Surv(rep(1, nrow(infert)), case) ~ spontaneous + induced + strata(stratum), infert,
        ties = "breslow", control = coxph.control(eps = 1e-14, toler.chol = 1e-15), ...)
}
out$infert$hc0 <- ses(crossprod(scores(matched(model = TRUE), infert$stratum)))
out$infert$by_age <- ses(crossprod(scores(matched(model = TRUE), infert$age)))
weighted <- coxph(Surv(rep(1, nrow(infert)), case) ~ spontaneous + induced + strata(stratum), infert,
                  weights = 1 + stratum %% 3, cluster = stratum, ties = "breslow",
                  control = coxph.control(eps = 1e-14, toler.chol = 1e-15))
out$infert$weighted <- list(params = unname(coef(weighted)), std_errors = ses(weighted$naive.var),
                            hc0 = ses(vcov(weighted)))

bacteria <- read("bacteria")
out$bacteria <- conditional_figures(bacteria$y == "y", ~ week + I(week > 2), bacteria, bacteria$ID)
out$births <- conditional_figures(births$low, ~ lwt + factor(pmin(ftv, 2)) + smoke, births,
                                  births$race, births$age / 50)

jsonlite::write_json(out, file.path(folder, "figures.json"), digits = I(15), auto_unbox = TRUE,
                     pretty = TRUE)
