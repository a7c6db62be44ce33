"""Speech from text: the route, and the call to a voice that conversations use too."""
