"""switchsum's paths, Open MPI and Gloo, interleaved on identical links."""
