"""OSCAR (Li et al., 2020): a sentence, object tags and regions in one BERT."""
