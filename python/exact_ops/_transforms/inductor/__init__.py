"""Lowerings that let Inductor fuse the ops. Importing this package imports Inductor."""
