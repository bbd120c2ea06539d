# Time lmer with its defaults and its standard errors. Usage: Rscript lme4.R DATA.csv FORMULA REPEATS OUT.json
suppressMessages(library(lme4))
args <- commandArgs(trailingOnly = TRUE)
data <- read.csv(args[1])
invisible(lmer(Reaction ~ Days + (Days | Subject), sleepstudy))
once <- function() {
  time <- system.time(table <- coef(summary(fit <- lmer(as.formula(args[2]), data))))
  c(time[["user.self"]] + time[["sys.self"]], as.numeric(logLik(fit)))
}
runs <- replicate(as.integer(args[3]), once())
jsonlite::write_json(list(seconds = median(runs[1, ]), loglik = runs[2, 1]), args[4], auto_unbox = TRUE, digits = NA)
