"""The parameter schema, the recipes, and loading and migrating `params.yaml`."""
