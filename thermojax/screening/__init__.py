"""Fever screening on edge devices, with exported models. It is not a medical device."""
