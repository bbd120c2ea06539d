# Time one chain of Hmsc with two factors, and write its draws as raw doubles.
# Usage: Rscript hmsc.R SPECIES.csv DESIGN.csv GROUPS.csv WARMUP DRAWS THIN [FAMILY] OUT.json
suppressMessages(library(Hmsc))
args <- commandArgs(trailingOnly = TRUE)
out <- args[length(args)]
y <- as.matrix(read.csv(args[1]))
x <- read.csv(args[2])
groups <- data.frame(group = factor(read.csv(args[3])[[1]]))
level <- setPriors(HmscRandomLevel(units = levels(groups$group)), nfMin = 2, nfMax = 2)
model <- Hmsc(y, XFormula = ~., XData = x, distr = if (length(args) > 7) args[7] else "probit", studyDesign = groups, ranLevels = list(group = level))
set.seed(1)
time <- system.time(
  model <- sampleMcmc(model, transient = as.integer(args[4]), samples = as.integer(args[5]),
                      thin = as.integer(args[6]), verbose = 0, alignPost = FALSE)
)
writeBin(unlist(lapply(model$postList[[1]], function(draw) c(rbind(draw$Beta, draw$Lambda[[1]])))), paste0(out, ".draws"))
jsonlite::write_json(
  list(version = as.character(packageVersion("Hmsc")), seconds = time[["user.self"]] + time[["sys.self"]]),
  out, auto_unbox = TRUE, digits = NA
)
