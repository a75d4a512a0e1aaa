"""The experiments of the tissue paper, Gertych et al. 2015."""
