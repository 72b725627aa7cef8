# Records the glmnet results that tests/estimators/test_glmnet.py compares with. Run `Rscript record.R` in this directory.
# The committed files are from glmnet 4.1-6.
library(glmnet)
glmnet.control(fdev = 0, devmax = 1)

set.seed(0)
n <- 43
x <- round(sweep(matrix(rnorm(n * 5), n) + rnorm(n) + 1, 2, c(1, 10, 0.3, 2, 1), "*"), 2)
y <- round(5 + x %*% cbind(c(3, -0.2, 8, 0, 1), c(-1, 0.1, 0, 2, 0)) + 2 * rnorm(2 * n), 2)
weights <- round(rexp(n) + 0.1, 2)
foldid <- sample(rep(1:4, length.out = n))
write.csv(data.frame(x = x, y = y, weights, foldid), "data.csv", row.names = FALSE, quote = FALSE)

lambda <- c(2, 0.5, 0.05)
flags <- c(FALSE, TRUE)
families <- c("gaussian", "mgaussian")

# `has_factors` gives penalty factors, and excludes column 4.
call_glmnet <- function(fit_function, case, ...) {
  fit_function(
    x, if (case$family == "gaussian") y[, 1] else y,
    family = case$family, alpha = case$alpha, lambda = lambda, thresh = 1e-24, maxit = 1e7,
    weights = if (case$has_weights) weights else rep(1, n),
    penalty.factor = if (case$has_factors) c(0, 3, 0.5, 7, 2) else rep(1, 5),
    exclude = if (case$has_factors) 4, intercept = case$intercept, standardize = case$standardize, ...
  )
}

record_cases <- function(file, compute_values, ...) {
  cases <- expand.grid(family = families, has_weights = flags, ..., stringsAsFactors = FALSE)
  cases$values <- sapply(seq_len(nrow(cases)), function(index) {
    paste(signif(compute_values(cases[index, ]), 10), collapse = " ")
  })
  write.csv(cases, file, row.names = FALSE, quote = FALSE)
}

# For each target, at lambda = 0.5: the intercept, then the coefficients.
record_cases("coefficients.csv", function(case) {
  unlist(lapply(c(coef(call_glmnet(glmnet, case))), function(beta) beta[, 2]))
}, alpha = c(0, 0.4, 1), has_factors = flags, intercept = flags, standardize = flags)

# `cvm` at each lambda, then `cvsd` at each lambda.
record_cases("cross_validation.csv", function(case) {
  unlist(call_glmnet(cv.glmnet, case, foldid = foldid)[c("cvm", "cvsd")])
}, alpha = 1, has_factors = FALSE, intercept = TRUE, standardize = TRUE)

# The relaxed lasso. glmnet evaluates the call again for each refit, so `do.call` puts the values in it.
gamma <- c(0, 0.25, 0.5, 1)
call_relaxed <- function(function_name, case, ...) {
  do.call(function_name, list(
    x = x, y = y[, 1], alpha = case$alpha, lambda = c(6, 4, 2, 0.5), thresh = 1e-24, maxit = 1e7, relax = TRUE,
    weights = if (case$has_weights) weights else rep(1, n), standardize = case$standardize, ...
  ))
}
families <- "gaussian"

# For each gamma, at lambda = 4: the intercept, then the coefficients.
record_cases("relaxed_coefficients.csv", function(case) {
  fit <- call_relaxed("glmnet", case)
  unlist(lapply(gamma, function(value) coef(fit, gamma = value)[, 2]))
}, alpha = c(0.7, 1), standardize = flags)

# For each gamma, `cvm` at each lambda.
record_cases("relaxed_cross_validation.csv", function(case) {
  fit <- call_relaxed("cv.glmnet", case, foldid = foldid, gamma = gamma)
  unlist(lapply(fit$relaxed$statlist, function(statistics) statistics$cvm))
}, alpha = 1, standardize = flags)
