"""Images and annotations in; masks, tables and pictures out."""
