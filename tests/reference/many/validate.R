# Makes validate.json: Rscript validate.R, in this folder. The data is MASS's birthwt (Hosmer and
# Lemeshow 1989). R's resamples are not ours, so there are enough for their noise to be small.
library(rms)
births <- transform(MASS::birthwt, race = factor(race))
fit <- lrm(low ~ age + lwt + race + smoke + ht + ui, births, x = TRUE, y = TRUE)
set.seed(1)
found <- validate(fit, B = 4000)
auc <- (found["Dxy", 1:3] + 1) / 2
rows <- rbind(auc, found["B", 1:3], found["Slope", 1:3])
listed <- function(values) paste0("[", paste(signif(values, 9), collapse = ", "), "]")
writeLines(
  sprintf('{"rms": "%s", "apparent": %s, "training": %s, "test": %s}',
          packageVersion("rms"), listed(rows[, 1]), listed(rows[, 2]), listed(rows[, 3])),
  "validate.json"
)
