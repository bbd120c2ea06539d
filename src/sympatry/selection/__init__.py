"""Resource selection: logistic and discrete-choice models of used and available locations."""
