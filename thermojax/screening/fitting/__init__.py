"""Fitting a calibration to recordings and to a study."""
