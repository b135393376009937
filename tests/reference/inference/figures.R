# The figures of figures.json. From the tests folder: python -m reference.inference.figures
# That exports the tables, and runs: Rscript figures.R FOLDER

suppressMessages({
  library(marginaleffects)
  library(sandwich)
  library(survey)
})
folder <- commandArgs(trailingOnly = TRUE)[1]
read <- function(name) read.csv(file.path(folder, paste0(name, ".csv")), na.strings = "")
TIGHT <- glm.control(epsilon = 1e-14, maxit = 50)
CENTRAL <- list("fdcenter", eps = 1e-6) # The default's errors are right to only about 1e-5.
ses <- function(covariance) suppressWarnings(unname(sqrt(diag(covariance))))
# A second run takes its weights, and so its covariance, at the optimum.
tight_glm <- function(formula, data) {
  first <- glm(formula, binomial, data, control = TIGHT)
  glm(formula, binomial, data, start = coef(first), control = TIGHT)
}
figures <- function(table, ...) {
  table <- as.data.frame(table)
  c(as.list(table[c(...)]), list(
    estimate = I(table$estimate), std_error = I(table$std.error),
    lower = I(table$conf.low), upper = I(table$conf.high)
  ))
}
out <- list()

# ---- Margins and effects ----------------------------------------------------------

births <- read("births")
births$race <- factor(births$race)
fit <- tight_glm(low ~ age * smoke + lwt + race + ht, births)
margins <- function(...) avg_predictions(fit, births, type = "response", numderiv = CENTRAL, ...)
compare <- function(...) avg_comparisons(fit, numderiv = CENTRAL, ...)
everyone <- function(...) datagrid(model = fit, grid_type = "counterfactual", ...)
keys <- c("term", "contrast")
out$effects <- list(
  margins = figures(margins(variables = list(smoke = 0:1, age = c(20, 30)),
                            by = c("smoke", "age")), "smoke", "age"),
  margins_by = figures(margins(variables = list(smoke = 0:1), by = c("smoke", "race", "ht")),
                       "smoke", "race", "ht"),
  difference = figures(compare(variables = c("smoke", "race", "ht")), keys),
  ratio = figures(compare(comparison = "lnratioavg"), keys),
  odds_ratio = figures(compare(comparison = "lnoravg"), keys),
  ratio_by = figures(compare(variables = "smoke", comparison = "lnratioavg", by = "race"), "race"),
  difference_at = figures(compare(variables = "smoke", newdata = everyone(age = c(20, 30)),
                                  by = "age"), "age"),
  slope_by = figures(avg_slopes(fit, variables = c("age", "lwt"), by = "race", eps = 1e-2,
                                numderiv = CENTRAL), "term", "race")
)

# ---- Collinearity, discrimination and calibration -------------------------------------

# Fox and Monette's formula, as in car::vif.
assign <- attr(model.matrix(fit), "assign")[-1]
correlation <- cov2cor(vcov(fit)[-1, -1])
out$vif <- sapply(setNames(unique(assign), attr(terms(fit), "term.labels")), function(term) {
  own <- assign == term
  det(correlation[own, own, drop = FALSE]) * det(correlation[!own, !own]) / det(correlation)
}, simplify = FALSE)

test <- read("pima_test")
event <- as.integer(test$type == "Yes")
train <- transform(read("pima_train"), type = as.integer(type == "Yes"))
p <- predict(tight_glm(type ~ npreg + I(glu %/% 10), train), test, type = "response") # With ties.
curve <- pROC::roc(event, p, quiet = TRUE)
line <- coef(tight_glm(event ~ qlogis(p), NULL))
stopifnot(abs(rms::val.prob(p, event, pl = FALSE)[c("Intercept", "Slope")] - line) < 1e-5)
out$checks <- list(
  auc = as.numeric(curve$auc),
  auc_interval = as.numeric(pROC::ci.auc(curve, method = "delong"))[c(1, 3)],
  sensitivity = rev(curve$sensitivities), specificity = rev(curve$specificities),
  line = unname(line),
  in_the_large = unname(coef(tight_glm(event ~ offset(qlogis(p)), NULL)))
)

# ---- Clusters and surveys ---------------------------------------------------------------

firms <- read("firms")
ways <- firms[c("firm", "year")]
fit <- tight_glm(I(y > 0) ~ x, firms)
by_year <- tight_glm(I(y > 0) ~ x + factor(year), firms) # Its two-way covariance is indefinite.
out$two_way <- list(
  CR0 = ses(vcovCL(fit, ways, type = "HC0", cadjust = FALSE)),
  CR1 = ses(vcovCL(fit, ways)),
  CR1S = ses(vcovCL(fit, ways, type = "HC1")),
  indefinite = unname(vcovCL(by_year, ways))
)

surveyed <- function(design, formula, exposure, term) {
  first <- svyglm(formula, design, family = quasibinomial, control = TIGHT)
  fit <- eval(bquote(svyglm(.(formula), design, family = quasibinomial, control = TIGHT,
                            start = .(unname(coef(first))))))
  df <- degf(fit$survey.design)
  weights <- weights(fit$survey.design)
  rows <- cbind(fit$survey.design$variables, .w = weights)[weights > 0, ]
  ratio <- avg_comparisons(fit, variables = exposure, comparison = "lnratioavg", df = df,
                           newdata = rows, wts = ".w", numderiv = CENTRAL)
  list(
    coef = unname(coef(fit)), se = ses(vcov(fit)), df = df,
    p = unname(summary(fit, df.resid = df)$coefficients[, 4]),
    bounds = unname(confint(fit, ddf = df)),
    statistic = drop(regTermTest(fit, term, df = Inf)$chisq), ratio = figures(ratio)
  )
}
norway <- svydesign(~psu, strata = ~stratum, weights = ~anweight, data = read("norway"))
# The sampling units are the survey's own. Its strata are not published, so these are made up.
crashes <- transform(read("crashes"), psu = as.integer(sub(":.*", "", caseid)))
crashes <- svydesign(~psu, strata = ~ I(psu %/% 20), weights = ~weight, data = crashes)
severe <- I(injSeverity >= 3) ~ seatbelt + dvcat + ageOFocc
out$survey <- suppressWarnings(list(
  norway = surveyed(norway, polint ~ female + agea + eduyrs, "female", ~agea),
  born_abroad = surveyed(subset(norway, brnnorge == 0), polint ~ female + agea + eduyrs, "female",
                         ~agea),
  crashes = surveyed(crashes, severe, "seatbelt", ~dvcat),
  # Some sampling units have no such passenger.
  passengers = surveyed(subset(crashes, occRole == "pass" & yearacc == 1997 & dvcat != "1-9km/h"),
                        severe, "seatbelt", ~dvcat)
))

# ---- Several classes --------------------------------------------------------------------

women <- read("women")
women$partic <- factor(women$partic)
tight_multinom <- function(formula) {
  fit <- eval(bquote(nnet::multinom(.(formula), women, trace = FALSE, reltol = 1e-16, abstol = 0,
                                    maxit = 1000)))
  # BFGS stops about 1e-7 short, so Newton's method finishes.
  X <- model.matrix(formula, women)
  Y <- nnet::class.ind(women$partic)
  b <- as.vector(t(coef(fit)))
  for (step in 1:5) {
    odds <- exp(cbind(0, X %*% matrix(b, ncol(X))))
    P <- odds / rowSums(odds)
    scores <- cbind((Y - P)[, 2] * X, (Y - P)[, 3] * X)
    block <- function(j, k) crossprod(X, X * P[, j] * ((j == k) - P[, k]))
    V <- solve(rbind(cbind(block(2, 2), block(2, 3)), cbind(block(3, 2), block(3, 3))))
    b <- b + drop(V %*% colSums(scores))
  }
  stopifnot(abs(ses(V) / ses(vcov(fit)) - 1) < 1e-5)
  fit$wts[rep(c(FALSE, rep(TRUE, ncol(X))), 3) & rep(1:3, each = ncol(X) + 1) > 1] <- b
  list(fit = fit, b = unname(b), V = V, scores = scores, P = P, Y = Y,
       deviance = -2 * sum(Y * log(P)))
}
m <- tight_multinom(partic ~ hincome * children + region)
without_region <- tight_multinom(partic ~ hincome * children)
region <- grep("region", rownames(vcov(m$fit)))
totals <- rowsum(m$scores, women$rownames %% 20)
rows <- women[c(1, 50, 200), ]
predicted <- predictions(m$fit, rows, numderiv = CENTRAL)
out$multinomial <- list(
  HC0 = ses(m$V %*% crossprod(m$scores) %*% m$V),
  CR1 = ses(m$V %*% crossprod(totals) %*% m$V * 20 / 19),
  region_lr = without_region$deviance - m$deviance,
  region_wald = drop(m$b[region] %*% solve(m$V[region, region], m$b[region])),
  slopes = figures(avg_slopes(m$fit, eps = 1e-2, numderiv = CENTRAL), keys, "group"),
  margins = figures(avg_predictions(m$fit, variables = list(hincome = c(10, 20)),
                                    by = c("hincome", "group"),
                                    numderiv = CENTRAL), "hincome", "group"),
  rows = figures(predicted, "rowid", "group"),
  auc = lapply(1:3, function(k) {
    as.numeric(pROC::ci.auc(m$Y[, k], signif(m$P[, k], 12), method = "delong", quiet = TRUE))
  })
)

jsonlite::write_json(out, file.path(folder, "figures.json"), auto_unbox = TRUE, digits = I(15),
                     na = "null")
