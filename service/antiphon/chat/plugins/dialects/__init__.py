"""The forms in which a model is offered plugins, and calls them."""
