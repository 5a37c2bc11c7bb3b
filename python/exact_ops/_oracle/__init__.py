"""The referee, which computes each op's correct result independently, and operands to test with."""
