# Writes the files in this folder. Run it here, with the package ape.
ids <- c("007", "Pää", "NA")
species <- matrix(c(0L, 2L, NA, 5L, 0L, 1L), 3, dimnames = list(ids, c("Carex rostrata", "ミズゴケ")))
sites <- data.frame(
  pH = c(4.5, NA, 6), year = c(2020L, 2021L, NA), burnt = c(TRUE, FALSE, NA), note = c("a", NA, "None"),
  state = factor(c("wet", "dry", "wet"), c("wet", "dry")), day = as.Date(c("2021-06-01", NA, "2021-07-23")),
  row.names = ids
)
traits <- data.frame(species = colnames(species), height = c(0.6, 0.05))
class(traits) <- c("tbl_df", "tbl", "data.frame")
tree <- ape::read.tree(text = "(Pinus:4,(Carex_rostrata:1,ミズゴケ:1):3);")
save(species, sites, traits, tree, file = "survey.RData")
saveRDS(sites, "sites.rds")
saveRDS(list(Y = species, X = sites), "list.rds", compress = "xz")
