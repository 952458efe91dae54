"""Read users' tables, matrices and samples."""
