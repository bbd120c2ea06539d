# Time gllvm with its defaults, standard errors included.
# Usage: Rscript gllvm.R SPECIES.csv DESIGN.csv FAMILY GROUPS.csv|- OUT.json
suppressMessages(library(gllvm))
args <- commandArgs(trailingOnly = TRUE)
y <- as.matrix(read.csv(args[1]))
x <- read.csv(args[2])
family <- switch(args[3], probit = binomial("probit"), negative_binomial = "negative.binomial", args[3])
set.seed(1)
time <- system.time(
  fit <- if (args[4] == "-") {
    gllvm(y, x, family = family, num.lv = 2)
  } else {
    groups <- data.frame(group = factor(read.csv(args[4])[[1]]))
    gllvm(y, x, family = family, num.lv = 2, row.eff = ~ (1 | group), studyDesign = groups)
  }
)
jsonlite::write_json(
  list(version = as.character(packageVersion("gllvm")), seconds = time[["user.self"]] + time[["sys.self"]], bound = fit$logL),
  args[5], auto_unbox = TRUE, digits = NA
)
