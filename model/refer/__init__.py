"""VL-BERT-Graph: a sentence and an image's regions in one BERT, beside a graph network over their edges."""
