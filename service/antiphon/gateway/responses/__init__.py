"""`/v1/responses`: a translation onto the inner chat request, with stored conversations."""
