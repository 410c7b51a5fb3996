"""The kinds of data that users bring, each with how it is read and what its rows must be."""
