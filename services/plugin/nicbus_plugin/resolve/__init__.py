"""From a claim's allocation to the configs that netagent prepares."""
