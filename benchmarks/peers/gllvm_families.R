# Time gllvm with two factors and any family, and write its estimates.
# Usage: Rscript gllvm_families.R SPECIES.csv DESIGN.csv ARGUMENTS_AS_JSON OUT.json
# A design column called "offset" is the offset.
suppressMessages(library(gllvm))
args <- commandArgs(trailingOnly = TRUE)
y <- as.matrix(read.csv(args[1]))
x <- read.csv(args[2])
given <- jsonlite::fromJSON(args[3])
if (!is.null(x$offset)) given$offset <- matrix(x$offset, nrow(y), ncol(y))
if (!is.null(given$Ntrials)) given$Ntrials <- matrix(given$Ntrials, nrow(y), ncol(y))
x$offset <- NULL
set.seed(1)
time <- system.time(fit <- do.call(gllvm, c(list(y = y, X = x, num.lv = 2), given)))
found <- fit$params
jsonlite::write_json(
  list(
    version = as.character(packageVersion("gllvm")), seconds = time[["user.self"]] + time[["sys.self"]],
    bound = fit$logL, converged = fit$convergence, beta = cbind(found$beta0, found$Xcoef),
    loadings = found$theta %*% diag(found$sigma.lv), phi = unname(found$phi), zeta = unname(found$zeta)
  ),
  args[4], auto_unbox = TRUE, digits = NA
)
