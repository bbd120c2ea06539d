# Time one chain of Hmsc's probit model with two spatial factors, and write its draws as raw doubles.
# Usage: Rscript hmsc_terms.R SPECIES.csv DESIGN.csv PLACES.csv Full|NNGP TRAITS.csv|- TREE|- WARMUP DRAWS OUT.json
suppressMessages(library(Hmsc))
args <- commandArgs(trailingOnly = TRUE)
y <- as.matrix(read.csv(args[1], check.names = FALSE))
x <- read.csv(args[2])
places <- as.matrix(read.csv(args[3]))
rownames(places) <- sprintf("p%05d", seq_len(nrow(places)))
level <- setPriors(HmscRandomLevel(sData = places, sMethod = args[4]), nfMin = 2, nfMax = 2)
given <- list(Y = y, XFormula = ~., XData = x, distr = "probit", ranLevels = list(place = level),
              studyDesign = data.frame(place = factor(rownames(places))))
if (args[5] != "-") {
  given <- c(given, list(TrFormula = ~., TrData = data.frame(read.csv(args[5]), row.names = colnames(y))))
}
if (args[6] != "-") given$phyloTree <- ape::keep.tip(ape::read.tree(args[6]), colnames(y))
model <- do.call(Hmsc, given)
# From a draw of the prior, which is its default start, a chain can take longer than this run to come back.
start <- list(Beta = matrix(0, model$nc, model$ns), Gamma = matrix(0, model$nc, model$nt), V = diag(model$nc))
set.seed(1)
time <- system.time(
  model <- sampleMcmc(model, transient = as.integer(args[7]), samples = as.integer(args[8]), verbose = 0,
                      initPar = start, alignPost = FALSE)
)
draws <- model$postList[[1]]
writeBin(unlist(lapply(draws, function(draw) c(rbind(draw$Beta, draw$Lambda[[1]])))), paste0(args[9], ".draws"))
jsonlite::write_json(
  list(seconds = time[["user.self"]] + time[["sys.self"]], rho = sapply(draws, function(draw) draw$rho),
       range = t(sapply(draws, function(draw) draw$Alpha[[1]]))),
  args[9], auto_unbox = TRUE, digits = NA
)
