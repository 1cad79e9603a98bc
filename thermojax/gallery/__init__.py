"""Enrolled subjects: their stored embeddings, and the threshold that rejects impostors."""
