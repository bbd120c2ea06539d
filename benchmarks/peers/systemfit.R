# Time systemfit's SUR with its table of coefficients.
# Usage: Rscript systemfit.R TABLE.csv "FORMULA; FORMULA" REPEATS OUT.json
suppressMessages(library(systemfit))
args <- commandArgs(trailingOnly = TRUE)
table <- read.csv(args[1], colClasses = "numeric")
equations <- lapply(strsplit(args[2], ";")[[1]], as.formula)
fit <- function(rows) {
  model <- systemfit(equations, "SUR", data = rows)
  cbind(coef(model), sqrt(diag(vcov(model))))
}
invisible(fit(head(table, 500)))
seconds <- numeric(as.integer(args[3]))
for (i in seq_along(seconds)) {
  time <- system.time(answer <- fit(table), gcFirst = FALSE)
  seconds[i] <- time[["user.self"]] + time[["sys.self"]]
}
jsonlite::write_json(
  list(version = as.character(packageVersion("systemfit")), seconds = median(seconds), estimates = unname(answer[, 1])),
  args[4], auto_unbox = TRUE, digits = NA
)
