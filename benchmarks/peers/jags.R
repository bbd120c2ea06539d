# Time one JAGS chain, leaving out its compilation. Usage: Rscript jags.R MODEL DATA.csv EDGES.csv WARMUP DRAWS OUT.json
suppressMessages(library(rjags))
args <- commandArgs(trailingOnly = TRUE)
table <- read.csv(args[2])
edges <- read.csv(args[3])
n <- nrow(table)

# JAGS has no CAR density. On a line it is a random walk. On a graph it is written edge by edge, and each part's
# level is left free in place of the intercept and the zero sums, which would slow JAGS far more.
setups <- list(
  schools = function() list(
    text = "for (i in 1:n) { y[i] ~ dnorm(theta[unit[i]], tau) }
            for (j in 1:units) { theta[j] ~ dnorm(mu, between) }
            mu ~ dunif(0, 1000); tau ~ dgamma(0.01, 0.01); between ~ dgamma(0.01, 0.01)",
    data = list(y = table$y, unit = table$unit + 1, n = n, units = max(table$unit) + 1),
    inits = list(mu = mean(table$y)), watch = c("mu", "tau", "between", "theta")
  ),
  line = function() list(
    text = "for (i in 1:n) { y[i] ~ dpois(exp(eta[i])) }
            eta[1] ~ dnorm(0, 1e-4); for (i in 2:n) { eta[i] ~ dnorm(eta[i - 1], 1 / s^2) }
            s ~ dunif(0, 10000)",
    data = list(y = table$y, n = n), inits = list(s = 0.5, eta = log(table$y + 1)), watch = c("s", "eta")
  ),
  bym2 = function() {
    x <- as.matrix(table[grep("^x", names(table))])
    list(
      text = "for (i in 1:n) {
                y[i] ~ dpois(exp(offset[i] + inprod(x[i, ], b) + effect[i]))
                effect[i] <- v[i] + u[i]; v[i] ~ dnorm(0, 1 / (sigma^2 * (1 - rho))); u[i] ~ dnorm(0, 1e-2)
              }
              for (e in 1:m) { zero[e] ~ dnorm(u[from[e]] - u[to[e]], tau) }
              tau <- scaling / (sigma^2 * rho)
              correction ~ dpois(1e5 + (m - rank) / 2 * log(tau))
              for (k in 1:p) { b[k] ~ dnorm(0, 0.01) }
              sigma ~ dnorm(0, 1) T(0, ); rho ~ dbeta(0.5, 0.5) T(1e-6, 0.999999)",
      data = list(y = table$y, offset = table$offset, x = x, p = ncol(x), n = n, m = nrow(edges), from = edges[[1]] + 1,
                  to = edges[[2]] + 1, zero = rep(0, nrow(edges)), correction = 0,
                  rank = n - length(unique(table$part)), scaling = median(table$scaling)),
      inits = list(sigma = 0.7, rho = 0.5, b = rep(0, ncol(x)), u = log(table$y + 0.5) - table$offset),
      watch = c("b", "sigma", "rho", "effect")
    )
  }
)
setup <- setups[[args[1]]]()
seconds <- function(work) sum(system.time(work)[c("user.self", "sys.self")])
inits <- c(setup$inits, .RNG.name = "base::Mersenne-Twister", .RNG.seed = 1)
model <- jags.model(textConnection(paste("model {", setup$text, "}")), setup$data, inits, n.adapt = 0, quiet = TRUE)
warming <- seconds(adapt(model, as.integer(args[4]), end.adaptation = TRUE, progress.bar = "none"))
if (model$iter() == 0) warming <- seconds(update(model, as.integer(args[4]), progress.bar = "none"))
sampling <- seconds(draws <- coda.samples(model, setup$watch, as.integer(args[5]), progress.bar = "none"))
writeBin(c(as.matrix(draws)), paste0(args[6], ".draws"))
jsonlite::write_json(list(warming = warming, sampling = sampling), args[6], auto_unbox = TRUE, digits = NA)
