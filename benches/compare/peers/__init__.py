"""The programs that the ranks of Open MPI and of PyTorch run."""
