# Time one chain of Hmsc with two factors, and write its draws as raw doubles.
# Usage: Rscript hmsc.R SPECIES.csv DESIGN.csv GROUPS.csv WARMUP DRAWS THIN FAMILY PYTHON OUT.json
# PYTHON is "-", or an interpreter with Hmsc-HPC, which then does the sampling.
suppressMessages(library(Hmsc))
args <- commandArgs(trailingOnly = TRUE)
out <- args[9]
y <- as.matrix(read.csv(args[1]))
x <- read.csv(args[2])
groups <- data.frame(group = factor(read.csv(args[3])[[1]]))
level <- setPriors(HmscRandomLevel(units = levels(groups$group)), nfMin = 2, nfMax = 2)
model <- Hmsc(y, XFormula = ~., XData = x, distr = args[7], studyDesign = groups, ranLevels = list(group = level))
set.seed(1)
time <- system.time(
  model <- sampleMcmc(model, transient = as.integer(args[4]), samples = as.integer(args[5]), thin = as.integer(args[6]),
                      verbose = 0, alignPost = FALSE, engine = if (args[8] == "-") "R" else "HPC")
)
seconds <- time[["user.self"]] + time[["sys.self"]]
chain <- model$postList[[1]]
if (args[8] != "-") {
  files <- paste0(out, c(".start", ".chain"))
  saveRDS(model, files[1])
  options <- rbind(c("--input", "--output", "--transient", "--samples", "--thin", "--verbose", "--fse"), c(files, args[4:6], 1e4, 0))
  threads <- c("TF_NUM_INTRAOP_THREADS=1", "TF_NUM_INTEROP_THREADS=1")
  time <- system.time(stopifnot(system2(args[8], c("-m", "hmsc.run_gibbs_sampler", options), env = threads) == 0))
  answer <- readRDS(files[2])
  # Its own figure leaves out compiling its graph, but is by the clock.
  seconds <- answer$time * min(1, (time[["user.child"]] + time[["sys.child"]]) / time[["elapsed"]])
  chain <- answer$list[[1]]
}
writeBin(unlist(lapply(chain, function(draw) c(rbind(draw$Beta, draw$Lambda[[1]])))), paste0(out, ".draws"))
jsonlite::write_json(list(seconds = seconds), out, auto_unbox = TRUE, digits = NA)
