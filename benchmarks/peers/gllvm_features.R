# Time what follows a probit fit in gllvm. The times do not depend on convergence, so the fit stops early.
# Usage: Rscript gllvm_features.R SPECIES.csv SITES.csv TRAITS.csv DRAWS OUT.json
suppressMessages(library(gllvm))
args <- commandArgs(trailingOnly = TRUE)
x <- read.csv(args[2], stringsAsFactors = TRUE)
model <- gllvm(read.csv(args[1]), x, family = binomial("probit"), num.lv = 2, sd.errors = FALSE,
               starting.val = "zero", max.iter = 2, maxit = 2, diag.iter = 0)
tasks <- alist(
  associations = getResidualCor(model),
  partition = VP(model),
  residuals = residuals(model),
  predict = predict(model, newX = x, type = "response", level = 0),
  plot.ordination = ordiplot(model, biplot = TRUE),
  plot.residuals = plot(model, which = 1),
  plot.qq = plot(model, which = 2)
)
png(tempfile(), 800, 600)
seconds <- lapply(tasks, function(task) max(sum(system.time(eval(task))[1:2]), 0.001))
jsonlite::write_json(seconds, args[5], auto_unbox = TRUE, digits = NA)
