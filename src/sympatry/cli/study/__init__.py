"""Study files: data, named models and folds in one TOML file."""
