# Time one probit chain of jSDM with two factors, and write its draws as raw doubles.
# Usage: Rscript jsdm.R SPECIES.csv DESIGN.csv WARMUP DRAWS THIN OUT.json
suppressMessages(library(jSDM))
args <- commandArgs(trailingOnly = TRUE)
lengths <- as.integer(args[3:5])
time <- system.time(
  model <- jSDM_binomial_probit(burnin = lengths[1], mcmc = lengths[2] * lengths[3], thin = lengths[3], n_latent = 2,
                                presence_data = read.csv(args[1]), site_data = read.csv(args[2]), site_formula = ~., verbose = 0)
)
writeBin(c(t(do.call(cbind, model$mcmc.sp))), paste0(args[6], ".draws"))
jsonlite::write_json(list(seconds = time[["user.self"]] + time[["sys.self"]]), args[6], auto_unbox = TRUE, digits = NA)
