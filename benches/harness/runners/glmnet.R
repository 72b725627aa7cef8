# Serves timings of glmnet, by the protocol of worker.py. A request is a line of tab-separated name=value
# pairs. The data is in R's own form, a double matrix, a dgCMatrix or factors, before the clock starts.

suppressPackageStartupMessages({
  library(glmnet)
  library(parallel)
})

# The values of a .npy file, in the order stored.
read_npy <- function(directory, name) {
  path <- file.path(directory, paste0(name, ".npy"))
  file <- file(path, "rb")
  on.exit(close(file))
  readBin(file, "raw", 8)
  header <- rawToChar(readBin(file, "raw", readBin(file, "integer", size = 2, signed = FALSE)))
  size <- if (grepl("<[fi]4", header)) 4 else 8
  readBin(file, if (grepl("<f", header)) "double" else "integer", (file.size(path) - seek(file)) / size, size)
}

read_matrix <- function(request) {
  read_array <- function(name) read_npy(request$data_directory, name)
  dims <- c(request$row_count, request$column_count)
  read_sparse <- function(...) {
    sparseMatrix(..., p = read_array("indptr"), x = read_array("data"), dims = dims, index1 = FALSE)
  }
  switch(request$layout,
    C = matrix(read_array("X"), request$row_count, byrow = TRUE),
    F = matrix(read_array("X"), request$row_count),
    csr = read_sparse(j = read_array("indices")),
    csc = read_sparse(i = read_array("indices")),
    table = list(
      numeric = matrix(read_array("numeric"), request$row_count),
      factors = lapply(asplit(matrix(read_array("codes"), request$row_count), 2), factor)
    )
  )
}

# Binds the numeric columns of a table to the full one-hot encoding of its factors.
encode_if_table <- function(x) {
  if (!is.list(x)) {
    return(x)
  }
  do.call(cbind, c(list(as(x$numeric, "CsparseMatrix")), lapply(x$factors, function(f) t(fac2sparse(f)))))
}

read_inputs <- function(request) {
  list(
    x = read_matrix(request),
    y = drop(matrix(read_npy(request$data_directory, "y"), request$row_count, byrow = TRUE)),
    alphas = read_npy(request$case_directory, "alphas"),
    weights = if (request$has_weights) read_npy(request$case_directory, "weights"),
    fold_labels = if (request$is_cv) read_npy(request$case_directory, "fold_labels") + 1
  )
}

prepare_call <- function(request, inputs) {
  # glmnet divides its L2 term by the standard deviation of y, which weights move away from 1.
  y_deviation <- if (request$has_weights) sqrt(cov.wt(cbind(inputs$y), inputs$weights, method = "ML")$cov[1]) else 1
  penalty_scale <- request$l1_ratio + (1 - request$l1_ratio) * y_deviation
  glmnet.control(fdev = 0, devmax = 1, thresh = request$tol, maxit = 1e8)
  run_glmnet <- function(solver, ...) {
    solver(encode_if_table(inputs$x), inputs$y,
      family = if (is.matrix(inputs$y)) "mgaussian" else request$family, weights = inputs$weights,
      alpha = request$l1_ratio / penalty_scale, lambda = inputs$alphas * penalty_scale,
      lower.limits = request$lower, upper.limits = request$upper, standardize = request$standardize,
      ...
    )
  }
  if (request$is_cv && !request$is_reference) {
    function() run_glmnet(cv.glmnet, foldid = inputs$fold_labels)
  } else {
    function() run_glmnet(glmnet)
  }
}

# The fields of a measurement file that describe the solution; see measurements.py.
encode_solution <- function(fit) {
  alpha_indices <- if (inherits(fit, "cv.glmnet")) fit$index["min", 1] else seq_along(fit$lambda)
  if (inherits(fit, "cv.glmnet")) fit <- fit$glmnet.fit
  betas <- if (is.list(fit$beta)) fit$beta else list(fit$beta)
  target_count <- length(betas)
  triplets <- lapply(seq_len(target_count), function(target) {
    entries <- mat2triplet(betas[[target]][, alpha_indices, drop = FALSE])
    cbind((entries$j - 1) * target_count + target - 1, entries$i - 1, entries$x)
  })
  intercepts <- matrix(fit$a0, target_count)[, alpha_indices]
  c(alpha_indices[1] - 1, length(intercepts), intercepts, do.call(rbind, triplets))
}

read_memory_bytes <- function(field) {
  1024 * as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE)))
}

time_call <- function(call) {
  start <- Sys.time()
  result <- call()
  list(seconds = as.numeric(Sys.time() - start, units = "secs"), result = result)
}

handle_request <- function(request, inputs) {
  call <- prepare_call(request, inputs)
  cat("5", file = "/proc/self/clear_refs")
  initial_bytes <- read_memory_bytes("VmRSS")
  first <- time_call(call)
  extra_bytes <- read_memory_bytes("VmHWM") - initial_bytes
  times <- first$seconds
  while (sum(times) < request$min_seconds || (length(times) < request$call_count && sum(times) < request$max_seconds)) {
    times <- c(times, time_call(call)$seconds)
  }
  writeBin(as.double(c(min(times), extra_bytes, encode_solution(first$result))), request$output_path)
  "done"
}

run_in_child <- function(request, inputs) {
  child <- mcparallel(handle_request(request, inputs), silent = TRUE)
  timeout_seconds <- request$timeout + 2 * request$min_seconds + request$max_seconds
  reply <- mccollect(child, wait = FALSE, timeout = timeout_seconds)
  if (is.null(reply)) {
    tools::pskill(child$pid, tools::SIGKILL)
    suppressWarnings(mccollect(child))
    return("timeout")
  }
  gsub("\n", " ", paste(reply[[1]], collapse = " "))
}

parse_request <- function(line) {
  pairs <- strsplit(line, "\t")[[1]]
  setNames(lapply(sub("^[^=]*=", "", pairs), function(value) {
    if (value %in% c("True", "False")) value == "True" else if (value == "F") value else type.convert(value, as.is = TRUE)
  }), sub("=.*", "", pairs))
}

# A first fit loads the methods that glmnet needs, which timings exclude like an import.
for (x in list(diag(20), sparseMatrix(1:20, 1:20, x = 1))) cv.glmnet(x, 1:20, nfolds = 3)
writeLines(format(packageVersion("glmnet")))
requests <- file("stdin", "r")
loaded_directory <- ""
while (length(line <- readLines(requests, 1))) {
  request <- parse_request(line)
  if (request$case_directory != loaded_directory) {
    inputs <- read_inputs(request)
    loaded_directory <- request$case_directory
    gc()
  }
  writeLines(run_in_child(request, inputs))
}
