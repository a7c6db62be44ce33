"""The LMs that requests can name, and the data folder that keeps the uploaded ones."""
