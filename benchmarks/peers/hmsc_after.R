# Time Hmsc's expected values at new sites, averaged over the draws, and its variance partitioning.
# Usage: Rscript hmsc_after.R SPECIES.csv DESIGN.csv GROUPS.csv NEW.csv NEW_GROUPS.csv DRAWS OUT.json
suppressMessages(library(Hmsc))
args <- commandArgs(trailingOnly = TRUE)
design <- function(path) data.frame(group = factor(paste0("g", read.csv(path)[[1]])))
level <- function(groups) setPriors(HmscRandomLevel(units = levels(groups$group)), nfMin = 2, nfMax = 2)
cpu <- function(time) time[["user.self"]] + time[["sys.self"]]
groups <- design(args[3])
model <- Hmsc(as.matrix(read.csv(args[1])), XFormula = ~., XData = read.csv(args[2]), distr = "probit",
              studyDesign = groups, ranLevels = list(group = level(groups)))
set.seed(1)
model <- sampleMcmc(model, transient = 20, samples = as.integer(args[6]), verbose = 0, alignPost = FALSE)
new <- read.csv(args[4])
new_groups <- design(args[5])
prediction <- system.time({
  draws <- predict(model, XData = new, studyDesign = new_groups, ranLevels = list(group = level(new_groups)),
                   expected = TRUE)
  mean <- Reduce("+", draws) / length(draws)
})
partition <- system.time(computeVariancePartitioning(model))
jsonlite::write_json(list(prediction = cpu(prediction), partition = cpu(partition)), args[7], auto_unbox = TRUE, digits = NA)
