"""The functions that Python programs call. The commands of the same names are thin fronts on them."""
