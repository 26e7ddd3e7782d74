"""Pixel-level segmentation by patch classifiers and an image-level prior (Csurka, Perronnin and Liu, XRCE)."""
