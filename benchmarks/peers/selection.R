# Time survival's clogit, or glmmTMB, with the table of coefficients.
# Usage: Rscript selection.R TABLE.csv clogit|poisson|binomial "FORMULA" REPEATS OUT.json
args <- commandArgs(trailingOnly = TRUE)
package <- if (args[2] == "clogit") "survival" else "glmmTMB"
suppressMessages(library(package, character.only = TRUE))
table <- read.csv(args[1], colClasses = sapply(read.csv(args[1], nrows = 1000), function(x) if (is.numeric(x)) "numeric" else "factor"))
formula <- as.formula(args[3])
fit <- function(rows) {
  if (args[2] == "clogit") {
    # With one used point a set, Breslow's likelihood is the exact one, and it is the faster.
    return(coef(summary(clogit(formula, rows, method = "breslow"))))
  }
  if (args[2] == "binomial") return(coef(summary(glmmTMB(formula, rows, family = binomial)))$cond)
  # Discrete choice as a Poisson model whose first random term, an intercept for each set, has its sd fixed at 1000.
  slopes <- lengths(gregexpr("|", args[3], fixed = TRUE)) - 1
  model <- glmmTMB(formula, rows, family = poisson,
    map = list(theta = factor(c(NA, seq_len(slopes)))), start = list(theta = c(log(1000), numeric(slopes))))
  coef(summary(model))$cond
}
invisible(suppressWarnings(fit(head(table, 50000))))
seconds <- numeric(as.integer(args[4]))
for (i in seq_along(seconds)) {
  time <- system.time(answer <- fit(table), gcFirst = FALSE)
  seconds[i] <- time[["user.self"]] + time[["sys.self"]]
}
jsonlite::write_json(
  list(version = as.character(packageVersion(package)), seconds = median(seconds), estimates = unname(answer[, 1])),
  args[5], auto_unbox = TRUE, digits = NA
)
