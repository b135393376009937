# Writes splines.csv: R's ns and rms's rcs, fitted on columns of MASS's Boston and read at new points.
# Run it in this folder: Rscript splines.R
suppressMessages({ library(splines); library(rms) })

boston <- MASS::Boston
found <- NULL
record <- function(term, variable, n, at, basis) {
  found <<- rbind(found, data.frame(
    term, variable, n, at, basis = apply(basis, 1, function(row) paste(sprintf("%.13g", row), collapse = " "))
  ))
}
points <- function(x) min(x) + diff(range(x)) * c(-0.2, 0.03, 0.4, 0.8, 1.1)

natural <- function(term, variable, ...) {
  x <- boston[[variable]]
  record(term, variable, length(x), points(x), predict(suppressWarnings(ns(x, ...)), points(x)))
}
natural("ns(x)", "lstat")
natural("ns(x, df=2)", "lstat", df = 2)
natural("ns(x, df=5)", "crim", df = 5)
natural("ns(x, df=4, intercept=True)", "rm", df = 4, intercept = TRUE)
natural("ns(x, knots=[5, 12, 20])", "lstat", knots = c(5, 12, 20))
natural("ns(x, df=3, boundary_knots=[20, 90])", "age", df = 3, Boundary.knots = c(20, 90))
natural("ns(x, df=5)", "zn", df = 5)    # Ties put knots on the lower boundary,
natural("ns(x, df=6)", "rad", df = 6)   # and on the upper.

restricted <- function(term, variable, parms, n = nrow(boston)) {
  x <- boston[[variable]][1:n]
  knots <- attr(suppressWarnings(rcs(x, parms)), "parms")
  record(term, variable, n, points(x), unclass(rcs(points(x), knots))[, , drop = FALSE])
}
for (k in c(3, 4, 5, 7)) restricted(sprintf("rcs(x, %d)", k), "lstat", k)
restricted("rcs(x, [5, 12, 20])", "lstat", c(5, 12, 20))
restricted("rcs(x, 4)", "rm", 4, n = 60)  # A small sample.
for (k in 3:5) {                          # Heaps at one end, and many ties.
  for (variable in c("zn", "age", "black", "rad")) restricted(sprintf("rcs(x, %d)", k), variable, k)
}
write.csv(found, "splines.csv", row.names = FALSE)
