# Writes options.json: glmnet's fits with standardisation, penalty factors and limits.
# Run it in this folder. The data is MASS::birthwt (Hosmer and Lemeshow, 1989).
library(glmnet)

births <- MASS::birthwt
columns <- c("age", "lwt", "smoke", "ptl", "ht", "ui", "ftv")
x <- as.matrix(births[columns])
weights <- 1 + seq_len(nrow(x)) %% 3
factors <- c(1, 2, 0, 1, 0.5, 1.5, 1) # These average 1, so glmnet does not rescale them.
lower <- c(-0.01, -Inf, -Inf, -Inf, 0, -0.2, 0)
upper <- c(Inf, 0, Inf, 0.3, 1, 0.2, Inf)

fits <- list()
for (family in c("binomial", "multinomial")) {
  for (alpha in c(0, 0.5, 1)) {
    for (options in list("standardize", "penalty_weights", "bounds",
                         c("standardize", "penalty_weights", "bounds", "weights"))) {
      # Within limits, glmnet still centres a multinomial's coefficients, which is another model.
      if (family == "multinomial" && identical(options, "bounds")) next
      if (family == "multinomial") options <- setdiff(options, "bounds")
      has <- function(name) name %in% options
      w <- if (has("weights")) weights else rep(1, nrow(x))
      fit <- glmnet(
        x, if (family == "binomial") births$low else births$race,
        family = family, alpha = alpha, lambda = 0.01, weights = w,
        standardize = has("standardize"),
        penalty.factor = if (has("penalty_weights")) factors else rep(1, 7),
        lower.limits = if (has("bounds")) lower else -Inf,
        upper.limits = if (has("bounds")) upper else Inf,
        control = list(thresh = 1e-22, maxit = 1e7)
      )
      params <- if (family == "binomial") list(coef(fit)) else unname(coef(fit))
      fits[[length(fits) + 1]] <- list(
        family = family, options = I(options),
        l1 = 0.01 * sum(w) * alpha, l2 = 0.01 * sum(w) * (1 - alpha),
        params = lapply(params, as.numeric)
      )
    }
  }
}
lines <- vapply(fits, jsonlite::toJSON, "", auto_unbox = TRUE, digits = I(10))
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "options.json")
