# Time what follows a probit fit in Hmsc. The times do not depend on convergence, so the chain is short.
# Usage: Rscript hmsc_features.R SPECIES.csv SITES.csv TRAITS.csv DRAWS OUT.json
suppressMessages(library(Hmsc))
args <- commandArgs(trailingOnly = TRUE)
y <- as.matrix(read.csv(args[1]))
x <- read.csv(args[2], stringsAsFactors = TRUE)
traits <- data.frame(read.csv(args[3]), row.names = colnames(y))
design <- function(prefix) data.frame(site = factor(paste0(prefix, seq_len(nrow(y)))))
level <- function(units) list(site = setPriors(HmscRandomLevel(units = levels(units$site)), nfMin = 2, nfMax = 2))
model <- Hmsc(y, XFormula = ~ a + b + kind, XData = x, TrFormula = ~size, TrData = traits, distr = "probit",
              studyDesign = design("s"), ranLevels = level(design("s")))
set.seed(1)
model <- sampleMcmc(model, transient = 10, samples = as.integer(args[4]), verbose = 0)
new <- function(...) simplify2array(predict(model, XData = x, studyDesign = design("n"), ranLevels = level(design("n")), ...))
given <- y
given[, c(FALSE, TRUE)] <- NA
chains <- function() convertToCodaObject(model, Omega = FALSE, Eta = FALSE, Alpha = FALSE, Lambda = FALSE, Psi = FALSE, Delta = FALSE)
curves <- function(grid) predict(model, Gradient = grid, expected = TRUE)
tasks <- alist(
  coefficients = getPostEstimate(model, "Beta", q = c(0.025, 0.975)),
  trait_effects = getPostEstimate(model, "Gamma", q = c(0.025, 0.975)),
  associations = computeAssociations(model),
  partition = computeVariancePartitioning(model),
  diagnostics = coda::effectiveSize(chains()$Beta),
  waic = computeWAIC(model),
  simulate = computePredictedValues(model, expected = FALSE),
  predict = rowMeans(new(expected = TRUE), dims = 2),
  "predict(interval=)" = apply(new(expected = TRUE), 1:2, quantile, c(0.025, 0.975)),
  "predict(given=)" = rowMeans(new(expected = TRUE, Yc = given, mcmcStep = 3), dims = 2),
  gradient = curves(constructGradient(model, "a")),
  plot.coefficients = plotBeta(model, getPostEstimate(model, "Beta")),
  plot.trait_effects = plotGamma(model, getPostEstimate(model, "Gamma")),
  plot.partition = plotVariancePartitioning(model, computeVariancePartitioning(model)),
  plot.ordination = biPlot(model, getPostEstimate(model, "Eta"), getPostEstimate(model, "Lambda")),
  plot.gradient = plotGradient(model, grid <- constructGradient(model, "a"), curves(grid), measure = "Y"),
  save = saveRDS(model, file.path(tempdir(), "fit.rds")),
  load = readRDS(file.path(tempdir(), "fit.rds"))
)
png(tempfile(), 800, 600)
seconds <- lapply(tasks, function(task) max(sum(system.time(eval(task))[1:2]), 0.001))
jsonlite::write_json(seconds, args[5], auto_unbox = TRUE, digits = NA)
