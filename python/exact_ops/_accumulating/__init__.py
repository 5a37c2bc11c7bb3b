"""`distributed.accumulate`: gradients that do not depend on the number of ranks."""

NAME = "exact_ops.distributed.accumulate"
