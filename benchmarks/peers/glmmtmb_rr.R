# Time glmmTMB's reduced-rank Poisson model, with each species' own intercept and slopes.
# Usage: Rscript glmmtmb_rr.R SPECIES.csv DESIGN.csv OUT.json
suppressMessages(library(glmmTMB))
args <- commandArgs(trailingOnly = TRUE)
y <- as.matrix(read.csv(args[1]))
x <- read.csv(args[2])
long <- data.frame(y = c(y), species = factor(c(col(y))), site = factor(c(row(y))), x[c(row(y)), , drop = FALSE])
formula <- as.formula(paste("y ~ 0 + species + species:(", paste(names(x), collapse = " + "), ") + rr(0 + species | site, d = 2)"))
time <- system.time(fit <- glmmTMB(formula, long, poisson))
jsonlite::write_json(list(seconds = time[["user.self"]] + time[["sys.self"]], loglik = -fit$fit$objective), args[3],
                     auto_unbox = TRUE, digits = NA)
