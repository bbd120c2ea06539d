# Time gllvm with its defaults, standard errors included, on a model with one of its special terms.
# Usage: Rscript gllvm_terms.R SPECIES.csv DESIGN.csv FAMILY TERM EXTRA OUT.json
suppressMessages(library(gllvm))
args <- commandArgs(trailingOnly = TRUE)
y <- as.matrix(read.csv(args[1], check.names = FALSE))
x <- read.csv(args[2])
family <- switch(args[3], probit = binomial("probit"), negative_binomial = "negative.binomial", args[3])
terms <- paste(names(x), collapse = " + ")
given <- switch(args[4],
  concurrent = list(X = x, num.lv.c = 2, lv.formula = as.formula(paste("~", terms))),
  constrained = list(X = x, num.RR = 2, lv.formula = as.formula(paste("~", terms))),
  quadratic = list(num.lv = 2, quadratic = TRUE),
  spatial = list(X = x, num.lv = 2, lvCor = ~ corExp(1 | place), distLV = as.matrix(read.csv(args[5])),
                 studyDesign = data.frame(place = factor(seq_len(nrow(y))))),
  phylogeny = {
    tree <- ape::keep.tip(ape::read.tree(args[5]), colnames(y))
    y <- y[, tree$tip.label]
    list(X = x, formula = as.formula(paste("~ (", terms, "| 1)")), beta0com = TRUE, num.lv = 0,
         colMat = list(ape::vcv(tree, corr = TRUE), dist = ape::cophenetic.phylo(tree)))
  }
)
set.seed(1)
time <- system.time(fit <- do.call(gllvm, c(list(y = y, family = family), given)))
jsonlite::write_json(list(seconds = time[["user.self"]] + time[["sys.self"]], bound = fit$logL), args[6],
                     auto_unbox = TRUE, digits = NA)
